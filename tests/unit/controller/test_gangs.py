"""Which pods are one gang, who waits for whom, and what a failure does to the gang."""

import pytest

from gpugate.api import names
from gpugate.api.result import CheckResult
from gpugate.checking.groups import Assignment
from gpugate.fleet.supply import Offer, Supply
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import Owner
from monitor.controller.gangs.launchers import gang_of
from monitor.controller.gangs.matchmaker import GroupWriter, Matchmaker
from monitor.controller.gangs.members import Stage, is_due, read_gang_pod
from monitor.controller.gangs.partners import choose_partners
from monitor.controller.gangs.results import PeerResults
from tests.unit.controller.model import GPU, GPUS, HOUR, Model
from tests.unit.controller.running import START, Running

CHECK = {"name": "gpugate-nccl-peers", "env": [{"name": "GPUGATE_CHECK", "value": names.NCCL_PEERS}]}
JOB = {"batch.kubernetes.io/controller-uid": "u", "batch.kubernetes.io/job-completion-index": "0"}
LWS = {"leaderworkerset.sigs.k8s.io/name": "a", "leaderworkerset.sigs.k8s.io/group-index": "0"}
JOBSET = {"jobset.sigs.k8s.io/jobset-name": "a", "jobset.sigs.k8s.io/restart-attempt": "0"}
RAY = {"ray.io/cluster": "a", "ray.io/worker-group-replica-name": "r"}
DONE = {"state": {"terminated": {"exitCode": 0}}}


def pod(marks=None, namespace="team", before=(), node="n0", **spec):
    """`before` has the name and the status of each init container before the check."""
    return {
        "metadata": {
            "namespace": namespace,
            "name": "p",
            "uid": "p",
            "annotations": marks or {},
            "creationTimestamp": "1970-01-01T00:01:40Z",
        },
        "spec": {
            "initContainers": [*({"name": name} for name, _ in before), CHECK],
            "containers": [],
            "nodeName": node,
            **spec,
        },
        "status": {"podIP": "10.0.0.1", "initContainerStatuses": [{"name": n, **s} for n, s in before]},
    }


@pytest.mark.parametrize(
    ("marks", "apart"),
    [
        (JOB, "batch.kubernetes.io/controller-uid"),
        (LWS, "leaderworkerset.sigs.k8s.io/group-index"),
        (JOBSET | JOB, "jobset.sigs.k8s.io/restart-attempt"),
        (RAY, "ray.io/worker-group-replica-name"),
        *(
            ({key: "a"}, key)
            for key in (
                "training.kubeflow.org/job-name",
                "scheduling.k8s.io/group-name",
                "pod-group-name",
                "kueue.x-k8s.io/pod-group-name",
                names.GANG_ANNOTATION,
            )
        ),
    ],
)
def test_each_launchers_gang_is_told_from_its_next_and_from_another_namespaces(marks, apart):
    gang = gang_of(pod(marks))[0]

    assert gang and gang == gang_of(pod(marks | {"batch.kubernetes.io/job-completion-index": "1"}))[0]
    assert gang not in (gang_of(pod(marks | {apart: "other"}))[0], gang_of(pod(marks, "other"))[0])


def test_kubernetes_own_groups_are_gangs_and_a_plain_job_is_not():
    assert gang_of(pod(schedulingGroup={"podGroupName": "a"}))[0]
    assert gang_of(pod(workloadRef={"name": "a", "podGroup": "b"}))[0]
    assert gang_of(pod({"batch.kubernetes.io/controller-uid": "u"})) == ((), 0)


@pytest.mark.parametrize(
    ("other", "stage", "waits"),
    [
        (pod(JOB, before=[("gpugate-nvml", DONE)]), Stage.WAITING, False),
        (pod(JOB, before=[("gpugate-nvml", {})]), Stage.COMING, True),
        (pod(JOB, before=[("init-pytorch", {})]), Stage.AWAY, False),
        (pod(JOB, before=[("gpugate-nvml", {"lastState": DONE["state"]})]), Stage.AWAY, False),
        (pod(JOB | {names.PEERS_ANNOTATION: Assignment(alone="x").model_dump_json()}), Stage.AWAY, False),
        (pod(JOB, node=""), Stage.UNPLACED, False),
        (pod({names.GANG_ANNOTATION: "a", names.GANG_SIZE_ANNOTATION: " 3"}), Stage.WAITING, True),
    ],
)
def test_a_member_waits_only_for_one_that_is_on_its_way_and_not_for_long(other, stage, waits):
    members = [read_gang_pod(pod(JOB)), read_gang_pod(other)]

    assert members[1].stage is stage
    assert [is_due(members, waited, 20, 110) for waited in (0, 20)] == [not waits, True]


@pytest.mark.parametrize(
    ("version", "kind", "evicted"),
    [
        ("kubeflow.org/v2beta1", "MPIJob", True),
        ("batch.volcano.sh/v1alpha1", "Job", True),
        ("batch/v1", "Job", False),
    ],
)
def test_a_failed_pod_is_removed_where_its_owner_would_not_replace_it(version, kind, evicted):
    model = Model()
    failed = model.claim("n0", finished=True)
    model.edit_pod(failed, owner=Owner(version, kind, "train", "train"))

    model.settle()

    assert (len(model.told("PreflightFailed")), bool(model.evicted())) == (1, evicted)


def test_with_no_partner_a_claim_is_not_confirmed_and_the_node_is_given_back():
    model = Model()
    model.claim("n0", GPUS, names.NCCL_PEERS, "RdmaPeerSlow", finished=True)
    model.settle()
    assert model.runs[model.unfinished_checks("n0")[0].step].plan.checks == (names.NCCL_PEERS,)

    model.answer("n0", "inconclusive", only=names.NCCL_PEERS, not_run=True, message="no healthy node")
    model.settle()
    assert "no healthy node" in model.spec().waiting_for
    model.wait(HOUR)

    assert (model.state(), model.spec().reason) == ("Healthy", "Unconfirmed")


def test_partners_are_healthy_and_have_room_and_are_on_the_suspects_switch_if_possible():
    model = Model(7)
    for at, name in enumerate(model.views):
        supply = Supply(offers=(Offer(GPU, 4, 4),))
        model.edit_node(
            name, supply=supply, allocatable={GPU: 4, "rdma/ib": 9}, switch="b" if at == 3 else "a"
        )
    model.fail("n1")
    model.add_pod("n2", 4)
    model.add_pod("n4", 1)
    model.add_pod("n6", 0, rdma=(("rdma/ib", 1),))
    model.settle()

    chosen = choose_partners(model.look("n0"), map(model.look, model.views), model.settings)

    assert [view.node.name for view in chosen] == ["n5", "n4"]


class Gang(Running):
    """The real matchmaker and the real listener for results. Each pod has a node of its own name."""

    def __init__(self, **values):
        super().__init__(**values)
        self.events, writer = [], GroupWriter(self.context)
        self.cache.on_pod.append(PeerResults(self.context, self.events.append).on_pod)
        self.start(writer, Matchmaker(self.context, writer))

    def show(self, name, stage="waiting", marks=JOB, result=None, **spec):
        before = [("download", {})] if stage == "coming" else []
        member = pod(marks, before=before, node="" if stage == "unplaced" else name, **spec)
        created = {"creationTimestamp": timestamp(START), "labels": {names.PEERS_LABEL: ""}}
        member["metadata"] |= {"name": name, "uid": name, **created}
        if result:
            ended = {"exitCode": 0, "message": CheckResult(check=names.NCCL_PEERS, **result).encode()}
            member["status"]["initContainerStatuses"] = [
                {"name": CHECK["name"], "state": {"terminated": ended}}
            ]
        self.put(self.cache.pods, member)

    def group_sizes(self):
        """Returns the size of the group of each pod that has an answer. It is 0 for a pod that is alone."""
        told = {body["metadata"]["uid"]: body["metadata"]["annotations"] for _, body in self.writes}
        return {name: len(Assignment.decode(told[name][names.PEERS_ANNOTATION]).members) for name in told}


@pytest.mark.parametrize("stage", ["coming", "unplaced"])
@pytest.mark.parametrize("early", ["a", "ab"])
def test_a_member_that_is_a_minute_late_is_tested_with_the_others(early, stage):
    gang = Gang()
    gang.show("late", stage)
    for name in early:
        gang.show(name)
    gang.wait(65)

    gang.show("late")
    gang.wait(1)

    assert gang.group_sizes() == dict.fromkeys([*early, "late"], len(early) + 1)


def test_members_do_not_wait_long_for_two_that_can_test_each_other():
    gang = Gang()
    for name, stage in (("c", "coming"), ("d", "coming"), ("a", "waiting"), ("b", "waiting")):
        gang.show(name, stage)
    gang.wait(21)
    assert gang.group_sizes() == {"a": 2, "b": 2}

    gang.show("c")
    gang.wait(60)
    gang.show("d")
    gang.wait(1)

    assert gang.group_sizes() == dict.fromkeys("abcd", 2)


@pytest.mark.parametrize("other", [None, {"stage": "unplaced", "schedulingGates": [{"name": "order"}]}])
def test_a_member_that_expects_nobody_does_not_wait(other):
    gang = Gang()
    if other:
        gang.show("b", **other)

    gang.show("a")
    gang.wait(5)

    assert gang.group_sizes() == {"a": 0}


@pytest.mark.parametrize(("values", "longest"), [({}, 80), ({"wait": 5}, 20), ({"timeout": 60}, 30)])
def test_a_gang_whose_last_member_never_comes_waits_long_only_once(values, longest):
    gang = Gang(checks={"ncclPeers": values})
    gang.show("never", "unplaced")
    gang.show("a")
    gang.wait(longest - 1)
    assert gang.group_sizes() == {}
    gang.wait(2)

    gang.show("b")
    gang.wait(1)

    assert gang.group_sizes() == {"a": 0, "b": 0}


DEAD = {"verdict": "inconclusive", "code": "NoProvenPartner", "message": "mlx5_1 cannot reach b"}
SKIPPED = {"verdict": "inconclusive", "code": "NoPeers", "not_run": True}


def test_a_dead_rail_that_blames_nobody_raises_one_event_for_the_pod_and_one_for_its_node():
    gang = Gang()

    gang.show("a", result=DEAD)
    gang.show("a", result=DEAD, marks=JOB | {names.DRAIN_ANNOTATION: "wait"})

    for_pod, for_node = gang.events
    assert (for_pod.about.name, for_node.about["kind"]) == ("a", "Node")
    assert all(e.reason == "RdmaPathFailed" and "mlx5_1 cannot reach b" in e.message for e in gang.events)
    assert "pod a" not in for_node.message and "team" not in for_node.message


@pytest.mark.parametrize(
    ("result", "marks", "reasons"),
    [
        (SKIPPED, JOB, ["PeersNotTested"]),
        (DEAD | {"code": "PeersUnreachable"}, JOB, ["PeersNotTested"]),
        (SKIPPED, {}, []),
        ({"verdict": "healthy"}, JOB, []),
    ],
)
def test_a_member_of_a_gang_that_starts_without_a_pass_gets_an_event(result, marks, reasons):
    gang = Gang()

    gang.show("a", result=result, marks=marks)

    assert [event.reason for event in gang.events] == reasons


def test_a_large_gang_raises_only_a_few_events():
    gang = Gang()

    for number in range(200):
        gang.show(f"n{number}", result=DEAD if number % 2 else SKIPPED)

    assert len(gang.events) == 4 * 3
