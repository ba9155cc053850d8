import json

import pytest

from cli.why.kinds import Kinds, label_selector
from cli.why.node import explain_node
from cli.why.node_facts import NodeFacts
from cli.why.read_workload import parse_subject
from cli.why.render import render
from cli.why.workload import explain_pod, explain_workload
from gpugate.api import names
from gpugate.api.causes import FailedCheck
from gpugate.api.gpunode import GpuNodeSpec, Waiver
from gpugate.api.incident import Attempt, SharedFault
from gpugate.api.operator_action import OperatorAction
from gpugate.api.report import Report
from gpugate.api.result import CheckResult
from gpugate.api.stored import open_spec
from gpugate.config.root import Settings
from gpugate.kube.events import timestamp
from gpugate.util.errors import InputError
from monitor.controller.cache import read_nodes as read
from monitor.controller.cache.read_pods import read_pod
from monitor.controller.cache.snapshot import NodeSnapshot
from monitor.controller.node.fleet import Fleet
from monitor.controller.node.reconcile import decide
from monitor.controller.pauses import FleetState
from tests.unit.views.fleets import SETTINGS, healthy_node, text_of
from tests.unit.views.objects import (
    GPU,
    NOW,
    container,
    finding,
    gpunode,
    held,
    lifecycle,
    node,
    pod,
    report,
    uuid,
)

LOST = CheckResult(
    check="nvml", verdict="unhealthy", code="GpuLost", message="a GPU is lost", failed=[uuid(1)]
)
PASSED = CheckResult(check="nvml", verdict="healthy")
BUSY = CheckResult(check="nvml", verdict="inconclusive", message="the driver is busy")


def told(account):
    return text_of(render(account, NOW))


def about_node(pair, *, settings=SETTINGS, events=(), **facts):
    the_node, record = pair
    (spec, damage), status = open_spec(record["spec"]), Report.model_validate(record["status"])
    known = NodeFacts(
        read.read_node(the_node, SETTINGS),
        read.read_gpunode(record),
        spec,
        status,
        settings,
        damage=damage,
        **facts,
    )
    return explain_node(known, events, NOW)


def event(reason, message="", *, uid="uid-train", ago=10):
    return {
        "reason": reason,
        "message": message,
        "lastTimestamp": timestamp(NOW - ago),
        "involvedObject": {"uid": uid},
    }


def ended(result, code=0, **fields):
    message = result.encode() if result else "Traceback"
    return {"terminated": {"exitCode": code, "message": message, "finishedAt": timestamp(NOW - 30), **fields}}


def checked(state, *, last=None, owner=None, name="train", phase="Pending", on="n1"):
    check = container("gpugate-nvml", {GPU: 1}, env=[{"name": "GPUGATE_CHECK", "value": "nvml"}])
    found = pod({GPU: 1}, on, name=name, init=[check], phase=phase)
    found["status"]["initContainerStatuses"] = [
        {"name": "gpugate-nvml", "state": state, "lastState": last or {}}
    ]
    found["metadata"]["ownerReferences"] = [{"kind": owner, "controller": True}] if owner else []
    return found


def test_a_held_node_is_told_from_evidence_to_advice():
    events = [
        event("FaultFound", "a copy of the history"),
        event("Xid13", "an application's exception", ago=900),
    ]
    account = about_node(decided(held("n1")), events=events, pods=[read_pod(pod({GPU: 1}), SETTINGS, "")])
    assert [entry.reason for entry in account.timeline] == ["Xid13", "FaultFound"]
    for text in (
        "Node n1 is Quarantined (for 3m): it takes no new pods.",
        "fault  GPU 3: slowed by heat at 96 C",
        f"{uuid(3)}, PCI 0000:03:00.0, serial 1653",
        "waiting for the fault to clear",
        "Running pods are left alone (mode block)",
        "If it is still Quarantined in",
        "team/train: It has GPUs, and the agent has not said whether the faulty part is among them.",
        "gpugate release n1",
    ):
        assert text in told(account)


def decided(pair, settings=Settings()):  # noqa: B008 (it is frozen)
    """With the plan that the controller records when it next decides."""
    the_node, gpunode_ = pair
    record = read.read_gpunode(gpunode_)
    view = NodeSnapshot(
        read.read_node(the_node, settings), record, read.read_spec(record.spec_json)[0], heard=NOW
    )
    return the_node, gpunode_ | {"spec": decide(view, Fleet(settings), settings, NOW).spec.to_json()}


def in_incident(state, **incident):
    return held("n1", state, finding(remedy="reboot"), incident=incident)


CLAIM = FailedCheck(check="nvml", gpus=[uuid(2)], namespace="team", pod="train", remedy="replace")
HOLD = [names.UNHEALTHY_TAINT]
WAIVED = GpuNodeSpec(waivers=[Waiver(condition="GpuXidFault", since=0)])


@pytest.mark.parametrize(
    ("pair", "verdict", "text"),
    [
        (healthy_node("n1"), "healthy", "watching device, xid, dcgm"),
        (healthy_node("n1", report(blind={"xid": "no log"})), "inconclusive", "not watching xid: no log"),
        (healthy_node("n1", report(heartbeat=NOW - 7200)), "inconclusive", "silent for 2h"),
        (healthy_node("n1", Report()), "inconclusive", "gpugate doctor"),
        (healthy_node("n1", taints=HOLD), "unhealthy", "kubectl taint node n1"),
        ((node(GpuXidFault="True"), gpunode(spec=WAIVED)), "unhealthy", "released in spite of"),
        (held("n1", "Deferred", reason="Observing"), "unhealthy", "kubectl cordon n1"),
        (in_incident("NeedsHuman"), "unhealthy", "Repair it by hand: reboot the node."),
        ((node(taints=HOLD), gpunode() | {"spec": {"v": 4}}), "unhealthy", "its record has the version 4"),
        ((node(taints=HOLD), gpunode() | {"spec": {"state": "Melted"}}), "unhealthy", "record is damaged"),
        (
            decided(
                in_incident("Repairing", attempts=[Attempt(repair="reboot", at=NOW)]), Settings(mode="repair")
            ),
            "unhealthy",
            "still Repairing in",
        ),
        (
            in_incident("Quarantined", shared=[SharedFault(signature="x/Xid79")]),
            "unhealthy",
            "resume --fault Xid79",
        ),
        (
            (node(taints=HOLD), gpunode(spec=lifecycle("Suspect", failed_check=CLAIM))),
            "unhealthy",
            "team/train, unconfirmed",
        ),
        (
            (node(taints=HOLD), gpunode(spec=lifecycle("Verifying", finding()))),
            "inconclusive",
            "cleared: GPU 3",
        ),
    ],
)
def test_each_state_of_a_node_has_its_own_story(pair, verdict, text):
    account = about_node(pair)
    assert (account.verdict, text in told(account)) == (verdict, True), told(account)


def test_a_users_claim_never_advises_a_replacement():
    assert "replace" not in told(
        about_node((node(taints=HOLD), gpunode(spec=lifecycle("Suspect", failed_check=CLAIM))))
    )


def test_what_follows_depends_on_the_mode_and_on_a_pause():
    assert "GPU pods are evicted" in told(about_node(decided(held("n1"), Settings(mode="drain"))))
    assert "left alone" in told(about_node(decided(held("n1")), settings=None))
    assert about_node(held("n1"), fleet=FleetState(pause=OperatorAction(by="ops"))).next == (
        "Nothing, until `gpugate resume`: it is paused by ops.",
    )


@pytest.mark.parametrize(
    ("the_pod", "verdict", "text"),
    [
        (
            checked(ended(PASSED), phase="Running"),
            "healthy",
            "passed its GPU checks on node n1, and is Running",
        ),
        (checked({"running": {}}), "inconclusive", "is being checked"),
        (checked(ended(LOST, 86)), "unhealthy", "kubectl delete pod train -n team"),
        (
            checked({"waiting": {"reason": "CrashLoopBackOff"}}, last=ended(LOST, 86), owner="Job"),
            "unhealthy",
            "Its Job",
        ),
        (checked(ended(LOST), phase="Running"), "unhealthy", "was let through"),
        (checked(ended(BUSY), phase="Running"), "inconclusive", "nvml could not tell: the driver is busy"),
        (checked(ended(BUSY, 87)), "inconclusive", "is held up"),
        (checked(ended(None, 137, reason="OOMKilled")), "inconclusive", "no result: OOMKilled"),
        (
            checked({"waiting": {"reason": "ImagePullBackOff"}}),
            "inconclusive",
            "nvml cannot start: ImagePullBackOff",
        ),
        (pod({GPU: 1}), "inconclusive", "kubectl label namespace team"),
        (pod({}), "inconclusive", "asks for no GPU"),
    ],
)
def test_each_state_of_a_pod_has_its_own_story(the_pod, verdict, text):
    account = explain_pod(the_pod, [], opted_in=False)
    assert (account.verdict, text in told(account)) == (verdict, True), told(account)


def test_a_failed_check_is_not_said_to_clear_by_itself():
    confirmed = FailedCheck(check="nvml", gpus=[uuid(n) for n in range(4)], confirmed=True, remedy="reset")
    spec = lifecycle("NeedsHuman", failed_check=confirmed, incident={"healthy_since": NOW})
    text = told(about_node(decided((node(taints=HOLD), gpunode(spec=spec)))))
    assert "GPU 0-3: nvml failed" in text
    assert "only after a reboot" in text


def test_events_say_what_the_pod_cannot():
    ignored = explain_pod(checked(ended(LOST, 86)), [event("PreflightFailureIgnored")], opted_in=True)
    assert "the pod's own settings" in told(ignored)
    assert (
        "evicted from node n1"
        in explain_pod(checked(ended(PASSED)), [event("Evicted")], opted_in=True).summary
    )


@pytest.mark.parametrize(
    ("annotation", "findings"), [(json.dumps({"nvml": "\x1b[2Jwhy"}), 1), ("[1", 0), ("7", 0)]
)
def test_an_annotation_that_anyone_can_write_does_no_harm(annotation, findings):
    the_pod = pod({GPU: 1})
    the_pod["metadata"]["annotations"] = {"gpugate.io/skipped": annotation}
    account = explain_pod(the_pod, [], opted_in=True)
    assert (len(account.findings), "\x1b" in told(account)) == (findings, False)


def test_a_large_job_leads_with_its_one_bad_pod():
    pods = [checked(ended(PASSED), name=f"train-{i}") for i in range(511)] + [
        checked(ended(LOST, 86), owner="Job")
    ]
    twice = [event("PreflightFailed", "on n1"), event("PreflightFailed", "on n1", uid="job", ago=9)]
    account = explain_workload("Job", "train", pods, twice, opted_in=True)
    assert account.summary == "Job train has 1 pod with a failed check, 511 pods on GPUs that passed."
    assert f"at fault: {uuid(1)}" in account.findings[0].evidence
    assert (len(account.findings), len(account.timeline)) == (4, 1)


@pytest.mark.parametrize(
    ("words", "subject"),
    [
        (["ip-10-0-0-1.internal"], ("Node", "ip-10-0-0-1.internal")),
        (["Pods/train"], ("Pod", "train")),
        (["job.batch/train"], ("Job", "train")),
        (["deploy", "serve"], ("Deployment", "serve")),
    ],
)
def test_subjects_are_spelled_as_in_kubectl(words, subject):
    kind, name = parse_subject(tuple(words))
    assert (Kinds(None).resolve(kind).name, name) == subject


@pytest.mark.parametrize("subject", ["", "pod/", "pod/..", "a?watch=1", "x" * 300])
def test_a_subject_that_is_no_name_is_refused(subject):
    with pytest.raises(InputError):
        parse_subject((subject,))


def test_a_selector_keeps_its_expressions():
    terms = [{"key": "b", "operator": "In", "values": ["1", "2"]}, {"key": "c", "operator": "DoesNotExist"}]
    assert label_selector({"matchLabels": {"a": "0"}, "matchExpressions": terms}) == "a=0,b in (1,2),!c"


def test_a_lost_gpu_is_named_by_its_index_and_is_no_case_for_doctor():
    lost = finding(code="GpuLost", remedy="reboot")
    status = report(findings=[lost], blind={"device": f"{uuid(3)} (0000:03:00.0): it cannot be read"})
    events = [event("GpuLost", f"{uuid(3)} and {uuid(99)}")]
    text = told(about_node((node(), gpunode(status=status)), events=events))
    assert "not watching device: GPU 3: it cannot be read" in text
    assert f"GPU 3 and {uuid(99)}" in text
    assert "doctor" not in text


def test_a_node_whose_device_plugin_has_withdrawn_a_gpu_is_not_called_healthy():
    pair = healthy_node("n1", allocatable={GPU: 7})
    account = explain_node(
        NodeFacts(
            read.read_node(pair[0], SETTINGS), read.read_gpunode(pair[1]), GpuNodeSpec(), report(), SETTINGS
        ),
        (),
        NOW,
    )

    assert account.verdict == "inconclusive"
    assert all(words in told(account) for words in ("withdrawn 1 GPU", "7 of 8", "Restart the device plugin"))


def test_probation_is_only_a_note():
    account = about_node((node("n1"), gpunode("n1", spec=GpuNodeSpec(probation_until=NOW + 60))))
    assert account.verdict == "healthy"
    assert "note  on probation after a repair" in told(account)
