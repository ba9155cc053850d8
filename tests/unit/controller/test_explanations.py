"""What the controller records on a pod for `gpugate why`."""

import pytest

from gpugate.api import names
from gpugate.api.explanations import EXIT_REVIEW_ANNOTATION, WAITS_ANNOTATION, ExitReview
from gpugate.api.notice import Notice
from gpugate.api.nvlink import Echo
from gpugate.api.report import PodXid
from gpugate.kube.events import timestamp
from monitor.controller.explanations.exits import ExitReviews
from monitor.controller.explanations.waiting import WaitingForHeldNodes
from tests.unit.controller.running import START, Running
from tests.unit.views import objects
from tests.unit.views.objects import GPU
from webhook.affinity import with_hold_affinity

TAINT = {"key": names.UNHEALTHY_TAINT, "effect": "NoSchedule"}


def watched_node(name="n1", *, labels=None, changed=None, reason="", **statuses):
    node = objects.node(
        name, labels=labels, **dict.fromkeys(map(str, names.AGENT_CONDITIONS), "False") | statuses
    )
    for condition in node["status"]["conditions"]:
        condition |= {"lastTransitionTime": timestamp(changed or START - 9000), "reason": reason}
    return node


def agent(node="n1", *, since=START - 9000, ready=True):
    pod = objects.pod({}, node, name=f"agent-{node}")
    labels = {"app.kubernetes.io/name": "gpugate", "app.kubernetes.io/component": "agent"}
    pod["metadata"] |= {"namespace": "gpugate", "labels": labels}
    state = {"running": {"startedAt": timestamp(since)}} if since else {}
    pod["status"]["containerStatuses"] = [{"name": "agent", "ready": ready, "state": state}]
    return pod


def program(node="n1", *, code=1, at=START, ran_for=600, gang=False, gpus=8, **metadata):
    pod = objects.pod({GPU: gpus}, node, name=f"train-{node}", phase="Failed" if code else "Running")
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "job", "controller": True}
    pod["metadata"] |= {
        "annotations": {names.GANG_ANNOTATION: "train"} if gang else {},
        "ownerReferences": [owner],
    }
    pod["metadata"] |= metadata
    ran = {"startedAt": timestamp(START - ran_for)}
    state = (
        {"terminated": ran | {"exitCode": code, "finishedAt": timestamp(at)}} if code else {"running": ran}
    )
    pod["status"]["containerStatuses"] = [{"name": "app", "state": state}]
    return pod


class Reviewing(Running):
    def __init__(self, *, started=True):
        super().__init__()
        self.events = []
        self.reconciler = ExitReviews(self.context, self.events.append)
        if started:
            self.start(self.reconciler)

    def add(self, node, agent_pod=None, heartbeat=START - 100):
        name = node["metadata"]["name"]
        self.put(self.cache.nodes, node)
        self.report(name, heartbeat)
        if agent_pod:
            self.put(self.cache.pods, agent_pod)

    def report(self, name, heartbeat):
        self.put(self.cache.records, objects.gpunode(name, objects.report(heartbeat=heartbeat)))

    @property
    def reviews(self):
        written = (body["metadata"]["annotations"][EXIT_REVIEW_ANNOTATION] for _, body in self.writes)
        return [ExitReview.model_validate_json(text) for text in written]


@pytest.mark.parametrize(
    ("node", "agent_pod", "doubt"),
    [
        (watched_node(), agent(), None),
        (watched_node(RdmaPortFault="Unknown", reason=names.NOTHING_TO_WATCH), agent(), None),
        (watched_node(changed=START - 700), agent(), None),
        (watched_node(changed=START - 100), agent(), "for some of that time"),
        (watched_node(GpuXidFault="Unknown", reason="NoLog"), agent(), "GpuXidFault was Unknown"),
        (watched_node(GpuXidFault=None), agent(), "had not reported GpuXidFault"),
        (watched_node(GpuLinkFault="True"), agent(), "the node had a fault"),
        (watched_node(GpuPreflightFault="True"), agent(), "the node had a fault"),
        (watched_node(Ready="Unknown"), agent(), "not Ready"),
        (watched_node(labels={names.MANAGED_LABEL: "false"}), agent(), "did not manage"),
        (watched_node(), agent(since=0), "was not running"),
        (watched_node(), agent(since=START + 3), "had restarted since"),
        (watched_node(), agent(ready=False), "was silent"),
        (watched_node(), None, "was silent"),
    ],
)
def test_an_exit_is_cleared_only_on_a_node_that_was_watched_and_healthy(node, agent_pod, doubt):
    running = Reviewing()
    running.add(node, agent_pod)
    running.put(running.cache.pods, program())

    running.wait(44)
    assert running.writes == []
    running.wait(400 if doubt == "was silent" else 6)

    [review], [event] = running.reviews, running.events
    assert (review.healthy, (doubt or "no hardware fault was seen") in review.message) == (not doubt, True)
    assert event.reason == ("ExitUnexplained" if doubt else "NoFaultSeen")


def test_a_ready_agent_whose_heartbeat_is_overdue_vouches_for_nothing():
    running = Reviewing()
    running.add(watched_node(), agent(), heartbeat=START - 600)
    running.put(running.cache.pods, program())

    running.wait(100)
    assert running.writes == []
    running.report("n1", START + 100)
    running.wait(5)

    assert [review.healthy for review in running.reviews] == [True]


def test_a_fault_that_a_poll_finds_after_the_exit_is_not_missed():
    running = Reviewing()
    running.add(watched_node(), agent())
    running.put(running.cache.pods, program())
    running.wait(30)
    running.put(running.cache.nodes, watched_node(GpuDcgmFault="True"))
    running.wait(30)

    assert [review.healthy for review in running.reviews] == [False]


def test_an_nvlink_echo_with_no_known_origin_leaves_doubt():
    running = Reviewing()
    running.add(watched_node(), agent())
    report = objects.report().replace(echoes=(Echo(gpu=objects.uuid(0), xid=145, at=START - 1),))
    running.put(running.cache.records, objects.gpunode("n1", report))
    running.put(running.cache.pods, program())
    running.wait(60)

    assert [(review.healthy, "NVLink" in review.message) for review in running.reviews] == [(False, True)]


def test_an_unwatched_node_of_another_member_leaves_doubt_after_that_member_is_deleted():
    running = Reviewing()
    running.add(watched_node(), agent())
    running.add(watched_node("n2", GpuXidFault="Unknown"), agent("n2"))
    running.put(running.cache.pods, program("n2", code=0, gang=True))
    running.put(running.cache.pods, program(gang=True))
    running.remove(running.cache.pods, "team/train-n2")
    running.wait(60)

    [review] = running.reviews
    assert (review.healthy, "node n2, where another member ran" in review.message) == (False, True)


@pytest.mark.parametrize(
    ("then", "hang", "healthy"),
    [("nothing", 600, False), ("nothing", 3700, True), ("replaced", 600, True), ("succeeded", 600, True)],
)
def test_a_member_whose_node_has_died_leaves_doubt_until_it_is_replaced(then, hang, healthy):
    running = Reviewing()
    lost = program("n2", code=0, gang=True, creationTimestamp=timestamp(START - 700))
    for name in ("n1", "n2", "n3"):
        running.add(watched_node(name), agent(name))
    running.put(running.cache.pods, program(code=0, gang=True, creationTimestamp=timestamp(START - 700)))
    running.put(running.cache.pods, lost)
    if then == "succeeded":
        running.put(running.cache.pods, lost | {"status": {"phase": "Succeeded"}})
    running.remove(running.cache.nodes, "n2")
    running.remove(running.cache.pods, "team/train-n2")
    if then == "replaced":
        running.put(running.cache.pods, program("n3", code=0, gang=True, creationTimestamp=timestamp(START)))
    running.wait(hang)
    for name in ("n1", "n3"):
        running.report(name, running.time)
    crashed = program(gang=True, at=running.time, creationTimestamp=timestamp(START - 700))
    running.put(running.cache.pods, crashed)
    running.wait(60)

    [review] = running.reviews
    assert (review.healthy, "node n2, where another member ran" in review.message) == (healthy, not healthy)


@pytest.mark.parametrize("plan", ["evict_after", "maintenance"])
def test_an_exit_after_a_notice_gets_its_own_event(plan):
    running, notice = Reviewing(), Notice(**{plan: START + 300})
    running.add(watched_node(), agent())
    running.put(running.cache.pods, program(annotations={names.NOTICE_ANNOTATION: notice.encode()}))
    running.wait(60)

    [review], [event] = running.reviews, running.events
    assert (event.reason, event.facts.exited_at.timestamp()) == ("ExitAfterNotice", START)
    assert review.after_notice in event.message


@pytest.mark.parametrize(
    ("uid", "age", "healthy"),
    [
        ("", 1, False),
        ("another-pod", 1, True),
        ("", 100, False),  # it came before the start, but the agent would not have reported a repeat
        ("", 200, True),
    ],
)
def test_a_memory_error_that_was_traced_to_no_pod_leaves_doubt(uid, age, healthy):
    running = Reviewing()
    running.add(watched_node(), agent())
    report = objects.report(heartbeat=START).replace(pod_xids=(PodXid(uid=uid, xid=94, at=START - age),))
    running.put(running.cache.records, objects.gpunode("n1", report))
    running.put(running.cache.pods, program(ran_for=50))
    running.wait(60)

    assert [review.healthy for review in running.reviews] == [healthy]


def test_the_exit_of_a_launcher_with_no_gpus_is_reviewed_on_its_workers_nodes():
    running = Reviewing()
    running.add(watched_node(), agent())
    running.put(running.cache.pods, program(code=0, gang=True))
    running.put(running.cache.pods, program("cpu", gpus=0, gang=True))
    running.wait(60)

    [review] = running.reviews
    assert (review.healthy, "the GPUs of node n1" in review.message) == (True, True)
    assert review.last_start.timestamp() == START - 600


def test_a_large_gang_costs_one_write_a_pod_and_one_event():
    running, nodes = Reviewing(), [f"n{number}" for number in range(200)]
    for name in nodes:
        running.add(watched_node(name), agent(name))
        running.put(running.cache.pods, program(name, code=0, gang=True))
    running.wait(60)
    assert running.writes == []
    for name in reversed(nodes):
        running.put(running.cache.pods, program(name, gang=True, at=running.time - (name == "n7")))
    running.refusals = ["train-n9/"]
    running.wait(120)

    assert len({path for path, _ in running.writes}) == len(running.writes) == 200
    assert {review.message for review in running.reviews} == {
        "gpugate was watching the GPUs of all 200 nodes of its gang, and no hardware fault was seen."
    }
    assert [event.about.node for event in running.events] == ["n7"]


def test_the_owner_of_a_pod_that_is_gone_still_gets_the_event():
    running = Reviewing()
    running.add(watched_node(), agent())
    running.put(running.cache.pods, program())
    running.remove(running.cache.pods, "team/train-n1")
    running.wait(60)

    assert (running.writes, [event.reason for event in running.events]) == ([], ["NoFaultSeen"])


REVIEWED = {EXIT_REVIEW_ANNOTATION: ExitReview(exited_at=START, healthy=True, message="").encode()}


@pytest.mark.parametrize(
    ("pod", "reviews"),
    [
        (program(), 1),
        (program(annotations=REVIEWED), 0),
        (program(at=START - 700), 0),
        (program(gpus=0), 0),
        (program(deletionTimestamp=timestamp(START + 29), deletionGracePeriodSeconds=30), 0),
    ],
)
def test_a_new_leader_reviews_the_recent_exits_that_nobody_has(pod, reviews):
    running = Reviewing(started=False)
    running.add(watched_node(), agent())
    running.put(running.cache.pods, pod)
    running.start(running.reconciler)
    running.wait(60)

    assert (len(running.writes), len(running.events)) == (reviews, reviews)


def held_node(*taints, labels=None, annotations=None):
    node = objects.node(
        offers={GPU: 8, "cpu": 64}, allocatable={GPU: 7}, labels={"pool": "a"} | (labels or {})
    )
    node["metadata"]["annotations"] = annotations or {}
    node["spec"]["taints"] = list(taints)
    return node


def pending(requests=None, *, name="train", said="1 node(s) had untolerated taint(s).", **spec):
    pod = objects.pod(requests or {GPU: 8}, None, name=name, phase="Pending")
    pod["spec"] |= spec
    pod["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": said}]
    return pod


def requiring(key, operator, *values):
    term = {"matchExpressions": [{"key": key, "operator": operator, "values": list(values)}]}
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}


def marks_after(node, *pods):
    running = Running()
    running.start(WaitingForHeldNodes(running.context))
    running.put(running.cache.nodes, node)
    for pod in pods:
        running.put(running.cache.pods, pod)
    running.wait(3)
    return [body["metadata"]["annotations"][WAITS_ANNOTATION] for _, body in running.writes]


CORDON = {"key": names.CORDON_TAINT, "effect": "NoSchedule"}
TEAM = {"key": "team", "value": "a", "effect": "NoExecute"}
HELD = {names.HELD_LABEL: "Quarantined", names.HELD_SINCE_LABEL: "5"}


@pytest.mark.parametrize(
    ("node", "pod", "waits"),
    [
        (held_node(TAINT), pending(), True),
        (held_node(TAINT), pending({GPU: 1, "cpu": "100m"}, nodeSelector={"pool": "a"}), True),
        (held_node(TAINT), pending(affinity=requiring("pool", "In", "a", "b")), True),
        (held_node(TAINT, TEAM), pending(tolerations=[TEAM]), True),
        (held_node(CORDON, labels=HELD, annotations={names.OWNED_ANNOTATION: "cordon"}), pending(), True),
        (
            held_node(TAINT, labels=HELD),
            pending(
                said="1 node(s) didn't match Pod's node affinity/selector.",
                **with_hold_affinity({"tolerations": [{"operator": "Exists"}]}, START, daemon=False),
            ),
            True,
        ),
        (held_node(TEAM), pending(), False),
        (held_node(TAINT), pending({"cpu": 1}, resourceClaims=[{"name": "nic"}]), False),
        (held_node(TAINT, TEAM), pending(), False),
        (held_node(TAINT, CORDON, labels=HELD), pending(), False),
        (held_node(TAINT), pending({GPU: 16}), False),
        (held_node(TAINT), pending({GPU: 1, "cpu": 100}), False),
        (held_node(TAINT), pending({"cpu": 1}), False),
        (held_node(TAINT), pending(nodeSelector={"pool": "b"}), False),
        (held_node(TAINT), pending(affinity=requiring("pool", "NotIn", "a")), False),
        (held_node(TAINT), pending(tolerations=[{"key": names.UNHEALTHY_TAINT}]), False),
        (held_node(TAINT), pending(said="pod has unbound immediate PersistentVolumeClaims"), False),
    ],
)
def test_a_pending_pod_is_marked_only_if_a_release_would_make_room_for_it(node, pod, waits):
    assert marks_after(node, pod) == ["true"] * waits


def test_a_held_node_that_is_full_is_in_nobodys_way():
    assert marks_after(held_node(TAINT), pending(), objects.pod({GPU: 1}, name="other")) == []


def test_the_mark_is_taken_back_and_a_long_queue_is_marked_slowly():
    marked = pending()
    marked["metadata"]["annotations"] = {WAITS_ANNOTATION: "true"}

    assert marks_after(held_node(), marked) == [""]
    assert marks_after(held_node(TAINT), marked) == []
    assert marks_after(held_node(TAINT), *(pending(name=f"train-{n}") for n in range(500))) == ["true"] * 30


@pytest.mark.parametrize(
    ("name", "status", "reason", "ends", "words"),
    [
        ("GpuDcgmFault", "Unknown", names.DCGM_WARMING_UP, True, "no hardware fault was seen"),
        ("GpuDcgmFault", "Unknown", names.DCGM_WARMING_UP, False, "no hardware fault was seen"),
        ("GpuDcgmFault", "Unknown", "NeverSeenBefore", True, "had a fault or was not watched"),
        ("GpuDcgmFault", "True", "Broken", True, "had a fault"),
        ("GpuXidFault", "Unknown", "NoLog", True, "no fault was seen, but"),
    ],
)
def test_the_end_of_an_unknown_condition_is_not_taken_for_the_end_of_a_fault(
    name, status, reason, ends, words
):
    running = Reviewing()
    running.add(watched_node(reason=reason, **{name: status}), agent())
    if ends:
        node = watched_node()
        [changed] = [condition for condition in node["status"]["conditions"] if condition["type"] == name]
        changed["lastTransitionTime"] = timestamp(START - 10)
        running.put(running.cache.nodes, node)
    running.put(running.cache.pods, program())

    running.wait(50)

    [review] = running.reviews
    assert words in review.message
    assert review.healthy is (reason == names.DCGM_WARMING_UP)
