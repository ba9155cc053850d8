"""What `gpugate why` says of a pod or a workload, from the objects that a namespace's user can read."""

import json

import pytest

from cli.why.owner import read_owner_status
from cli.why.render import render
from cli.why.workload import explain_gone, explain_pod, explain_workload
from gpugate.api import names
from gpugate.api.explanations import EXIT_REVIEW_ANNOTATION, WAITS_ANNOTATION, EventFacts, ExitReview
from gpugate.api.notice import Elsewhere, Notice
from gpugate.api.nvlink import Echo
from gpugate.api.result import CheckResult
from gpugate.api.serving import ServingStatus
from gpugate.kube.events import timestamp
from monitor.controller.cache.snapshot import GpuNode, Pod
from monitor.controller.events import Event
from monitor.controller.node.context import Context
from monitor.controller.notices.content import News, fault_facts, news_for
from monitor.controller.notices.nvlink import origin_of
from tests.unit.controller.model import GPUS, Model
from tests.unit.views.fleets import text_of
from tests.unit.views.objects import GPU, NOW, container, finding, pod
from tests.unit.views.test_blame import member

XID = (
    "GPU-1, a GPU of node n1, has a fault: Xid 119. This is a problem of the machine, not of your program. "
    "gpugate keeps new pods off the node. Any re-created pod runs elsewhere."
)
PASSED = {"verdict": "healthy"}


def told(account):
    return " ".join(text_of(render(account, NOW)).split())


def event(reason, message, ago, facts=None, **about):
    stamp = timestamp(NOW - ago)
    return {
        "metadata": {"annotations": facts.annotations() if facts else {}},
        "reason": reason,
        "message": message,
        "lastTimestamp": stamp,
        "involvedObject": {"uid": "job"} | about,
    }


def hit(name, ago, rank=None, **facts):
    known = {"node": "n1", "code": "Xid119", "needs_gang": rank is not None} | facts
    return event("HardwareFault", XID, ago, EventFacts(pod=name, rank=rank, **known))


def started(name, ago):
    return event("Started", "Container started", ago, uid=name, name=name, fieldPath="spec.containers{app}")


def evicted(name, ago, reason="Evicted"):
    return event(reason, f"Pod {name} was evicted from node n1: Xid 79", ago, EventFacts(pod=name, node="n1"))


def job_status(failed_ago=None, parent=None, kind="Failed"):
    failed = {"type": kind, "status": "True", "reason": "BackoffLimitExceeded"}
    conditions = [] if failed_ago is None else [failed | {"lastTransitionTime": timestamp(NOW - failed_ago)}]
    owners = [{"kind": parent, "controller": True}] if parent else []
    metadata = {"name": "train", "namespace": "team", "ownerReferences": owners}
    return read_owner_status("Job", {"metadata": metadata, "status": {"conditions": conditions}})


def why(pods, events=(), **status):
    return explain_workload("Job", "train", pods, events, opted_in=True, status=job_status(**status), now=NOW)


def running_since(name, ago):
    made = pod({GPU: 1}, "n1", name=name, phase="Running")
    made["metadata"]["creationTimestamp"] = timestamp(NOW - 1000)
    made["status"]["containerStatuses"] = [
        {"name": "app", "state": {"running": {"startedAt": timestamp(NOW - ago)}}}
    ]
    return made


@pytest.mark.parametrize(
    ("code", "remedy", "started_ago", "latest"),
    [
        ("Xid79", "reboot", 900, "new"),
        ("Xid79", "reboot", 30, "old"),
        ("Xid79", "wait", 900, "old"),
        ("GpuLost", "reboot", 900, "old"),
        ("PcieWidth", "reboot", 900, "old"),
    ],
)
def test_a_program_that_lost_its_gpu_for_good_has_failed_although_the_fault_has_cleared(
    code, remedy, started_ago, latest
):
    model = Model()
    user = model.place(model.add_pod("n0"), GPUS[0])
    model.fail("n0", remedy, code=code)
    [news] = news_for(Context.of(model.look("n0"), model.planner.fleet, model.settings, model.now), [user])
    facts = fault_facts(news, *news.events[0]).replace(pod="new")

    account = why(
        [running_since("new", started_ago)], [hit("old", 600), event("HardwareFault", XID, 60, facts)]
    )

    assert account.failure.pod == latest


@pytest.mark.parametrize(("started_ago", "cause"), [(900, "hardware"), (300, "unknown")])
def test_a_lost_gpu_explains_a_much_later_exit_unless_the_program_has_restarted(started_ago, cause):
    exited = event("ExitUnexplained", "Any words.", 60, EventFacts(pod="model", node="n1"))
    events = [started("model", started_ago), hit("model", 600, needs_restart=True), exited]

    assert why([], events).failure.cause == cause


def test_a_replica_that_awaits_a_restart_is_told_so():
    replica = running_since("model", 900)
    status = ServingStatus(uid=replica["metadata"]["uid"], reason="AwaitsRestart", code="Xid79", since=NOW)
    account = explain_pod(annotated(replica, names.SERVING_ANNOTATION, status.encode()), [], opted_in=False)

    assert account.summary == "Pod model lost its GPU to Xid79 on node n1, and has not restarted since."
    assert [step.command.split()[:4] for step in account.advice] == [["kubectl", "delete", "pod", "model"]]


def annotated(the_pod, key, value):
    the_pod["metadata"].setdefault("annotations", {})[key] = value
    return the_pod


def reviewed(the_pod, ago, *, healthy=True):
    review = ExitReview(exited_at=NOW - ago, healthy=healthy, message="The review.")
    return annotated(the_pod, EXIT_REVIEW_ANNOTATION, review.encode())


def named(the_pod, name):
    the_pod["metadata"] |= {"name": name, "uid": name}
    return the_pod


def with_checks(name="train", phase="Running", **results):
    checks = {check.replace("_", "-"): fields for check, fields in results.items()}
    init = [container(f"gpugate-{c}", {GPU: 1}, env=[{"name": "GPUGATE_CHECK", "value": c}]) for c in checks]
    made = pod({GPU: 1}, name=name, init=init, phase=phase)
    made["status"]["initContainerStatuses"] = [
        {
            "name": f"gpugate-{check}",
            "state": {
                "terminated": {
                    "exitCode": 86 if fields["verdict"] == "unhealthy" else 0,
                    "message": CheckResult(check=check, **fields).encode(),
                    "finishedAt": timestamp(NOW - 30),
                }
            },
        }
        for check, fields in checks.items()
    ]
    return made


@pytest.mark.parametrize("delay", [1, 20, 600])
def test_the_replica_with_the_faulty_gpu_failed_first_however_late_the_others_are_evicted(delay):
    events = [hit("serve-x-bbbbb", 700)]
    events += [evicted(f"serve-x-{letter * 5}", 700 - delay) for letter in "abcd"]

    failure = why([], events).failure

    assert (failure.cause, failure.pod) == ("hardware", "serve-x-bbbbb")


def test_an_evicted_bystander_has_not_failed():
    leaving = member(0, died=50)
    leaving["metadata"] |= {"deletionTimestamp": timestamp(NOW - 21), "deletionGracePeriodSeconds": 30}
    eviction = evicted(leaving["metadata"]["name"], 51) | {
        "involvedObject": {"uid": leaving["metadata"]["uid"]}
    }

    for account in (
        why([leaving], [eviction]),
        why([], [eviction]),
        explain_gone("Pod", "train", [eviction]),
    ):
        assert (account.failure, account.verdict) == (None, "inconclusive")
        assert "bad" not in account.summary


@pytest.mark.parametrize("reason", ["Evicted", "EvictedAsPlanned"])
def test_an_eviction_is_the_cause_once_it_has_ended_the_job_or_the_other_ranks(reason):
    events = [evicted("train-1-aaaaa", 650, reason)]

    for account in (why([], events, failed_ago=640), why([reviewed(member(0, died=50), 50)], events)):
        assert (account.failure.cause, account.failure.pod) == ("eviction", None)


@pytest.mark.parametrize("still_there", [True, False])
@pytest.mark.parametrize(
    ("replacement_started", "answer"),
    [(True, ("noFault", 0, "healthy")), (False, ("hardware", 1, "unhealthy"))],
)
def test_a_fault_that_a_replacement_has_outlived_is_not_blamed(still_there, replacement_started, answer):
    crashed = with_checks(nvml=PASSED)
    own = reviewed(member(0, died=100), 100)
    own["spec"]["initContainers"] = crashed["spec"]["initContainers"]
    own["status"]["initContainerStatuses"] = crashed["status"]["initContainerStatuses"]
    pods = [own]
    if still_there:
        unlucky = named(member(1, died=170, fault=170), "train-1-aaaaa")
        pods.append(annotated(unlucky, names.NOTICE_ANNOTATION, Notice(fault=XID, since=NOW - 170).encode()))
    events = [
        hit("train-1-aaaaa", 170, rank=1),
        started("train-1-aaaaa", 900),
    ]
    events += [started("train-1-bbbbb", 160)] * replacement_started

    account = why(pods, events, failed_ago=99)

    assert (account.failure.cause, account.failure.rank, account.verdict) == answer
    assert "Container started" not in told(account)


def test_the_replacement_is_still_known_when_the_events_have_expired():
    review = ExitReview(exited_at=NOW - 100, healthy=True, message="", last_start=NOW - 160)
    crashed = annotated(member(0, died=100), EXIT_REVIEW_ANNOTATION, review.encode())

    failure = why([crashed, member(1, died=170, fault=170)], failed_ago=99).failure

    assert (failure.cause, failure.rank) == ("noFault", 0)


def test_a_fault_is_the_cause_however_long_its_own_pod_hung():
    assert why([member(0, began=9000, fault=8000, died=50)], failed_ago=49).failure.cause == "hardware"


def test_ranks_that_die_just_after_a_fault_died_of_it_even_if_the_replacement_was_quick():
    events = [
        hit("train-1-aaaaa", 110, rank=1),
        started("train-1-bbbbb", 105),
    ]

    assert why([member(0, died=100)], events).failure.cause == "hardware"


def test_a_fault_from_before_the_pod_began_is_not_blamed():
    events = [hit("train-0-80", 90, rank=0)]

    assert why([reviewed(member(0, began=80, died=70), 70)], events).failure.cause == "noFault"


def test_a_rank_that_hangs_on_a_faulty_gpu_is_the_cause_of_the_others_time_out():
    failure = why([member(0, died=50), member(1, fault=650)]).failure

    assert (failure.cause, failure.rank) == ("hardware", 1)


def test_of_ranks_with_no_evidence_the_earliest_exit_is_named():
    failure = why([member(0, died=50), reviewed(member(1, died=53), 53)]).failure

    assert (failure.cause, failure.rank) == ("noFault", 1)


@pytest.mark.parametrize(
    ("the_pod", "cause", "words"),
    [
        (reviewed(member(0, died=50), 50), "noFault", "Cause: no hardware fault was seen"),
        (reviewed(member(0, died=50), 50, healthy=False), "unknown", "The review."),
        (member(0, died=10), "unknown", "has not reviewed that exit yet"),
        (member(0, died=900), "unknown", "its controller was not running"),
        (reviewed(member(0, died=10), 90), "unknown", "At its earlier exit"),
        (annotated(member(0, died=900), EXIT_REVIEW_ANNOTATION, '{"healthy": 7'), "unknown", "no record"),
        (reviewed(member(0, died=50, fault=50), 50), "hardware", "Cause: the hardware"),
    ],
)
def test_only_a_review_of_this_exit_rules_out_the_hardware(the_pod, cause, words):
    for account in (why([the_pod]), explain_pod(the_pod, [], opted_in=True, now=NOW)):
        assert (account.failure.cause, words in told(account)) == (cause, True), told(account)


@pytest.mark.parametrize("kind", ["Failed", "FailureTarget"])
def test_a_failed_job_with_no_pods_says_so_and_gives_a_cause(kind):
    account = why([], failed_ago=60, kind=kind)

    assert account.summary == "Job train has failed for good (BackoffLimitExceeded). It has no pods."
    assert account.failure.cause == "unknown"
    assert all(
        words in told(account) for words in ("must be submitted again", "kubectl delete job train -n team")
    )


@pytest.mark.parametrize(
    ("reason", "out_of_memory", "cause"),
    [
        ("NoFaultSeen", False, "noFault"),
        ("NoFaultSeen", True, "application"),
        ("ExitAfterNotice", False, "notice"),
    ],
)
def test_a_failed_job_whose_pod_is_gone_is_explained_by_the_reviews_event(reason, out_of_memory, cause):
    facts = EventFacts(exited_at=NOW - 200, out_of_memory=out_of_memory)
    sent = Event(Pod("team", "train-aaaaa", "uid", "n1"), reason, "Any words.", facts=facts)
    stored = event(reason, sent.message, 10) | {"metadata": {"annotations": sent.annotations()}}

    failure = why([], [stored], failed_ago=199).failure

    assert (failure.cause, failure.pod, failure.node) == (cause, "train-aaaaa", "n1")


def test_a_failed_job_is_promised_nothing():
    failed = with_checks(phase="Failed", nccl_loopback={"verdict": "unhealthy"})
    failed["metadata"]["ownerReferences"] = [{"kind": "Job", "controller": True}]
    failed["status"]["conditions"] = [{"type": names.HARDWARE_FAULT, "status": "True", "message": XID}]
    failed["status"]["conditions"][0]["lastTransitionTime"] = timestamp(NOW - 25)
    alone = explain_pod(failed, [], opted_in=True, owner=job_status(29))

    for account in (why([failed], failed_ago=29), alone):
        assert account.failure.cause == "hardware"
        assert account.next == (
            "Job train has failed for good, and creates no more pods. It must be submitted again.",
        )
        assert not any(
            words in told(account) for words in ("elsewhere", "replacement", "repeats", "takes its place")
        )


def test_a_job_that_has_an_owner_is_not_to_be_submitted_by_hand():
    text = told(why([], failed_ago=60, parent="JobSet"))

    assert ("up to its JobSet" in text, "submit" in text) == (True, False)


@pytest.mark.parametrize(
    ("status", "state"),
    [
        ({"phase": "Failed"}, "has failed for good"),
        ({"state": {"phase": "Completed"}}, "has completed"),
        (
            {"conditions": [{"type": "Failed", "status": "True", "lastTransitionTime": 7}]},
            "has failed for good",
        ),
        ({"conditions": [{"type": "Failed", "status": "False"}, 7], "state": "odd"}, ""),
        ("odd", ""),
    ],
)
def test_a_custom_resources_status_can_have_any_shape(status, state):
    owner = {"metadata": {"name": "train", "namespace": "team"}, "status": status}

    assert read_owner_status("Workflow", owner).state == state


def test_a_job_with_no_failure_says_so():
    assert (
        why([with_checks(nvml=PASSED)]).summary
        == "Job train has 1 pod on GPUs that passed. No failure is on record."
    )


@pytest.mark.parametrize(
    ("result", "words", "verdict"),
    [
        ({"verdict": "inconclusive", "not_run": True, "code": "NoPeers"}, "was not run", "inconclusive"),
        ({"verdict": "inconclusive", "code": "NoGroup"}, "could not tell", "inconclusive"),
        ({"verdict": "healthy", "reused": 60}, "was not repeated", "healthy"),
        (None, "was left out", "healthy"),
    ],
)
def test_a_check_that_was_not_passed_is_never_shown_as_passed(result, words, verdict):
    results = {"nvml": PASSED} | ({"nccl_peers": result} if result else {})
    pods = [with_checks(f"train-{rank}", **results) for rank in range(5)]
    for the_pod in () if result else pods:
        annotated(the_pod, "gpugate.io/skipped", json.dumps({"nccl-peers": "it has no gang"}))

    for account in (why(pods), explain_pod(pods[0], [], opted_in=True)):
        assert (f"nccl-peers {words}" in account.summary, account.verdict) == (True, verdict)
        assert not any(claim in told(account) for claim in ("that passed", "passed its", "nccl-peers passed"))
        assert "CheckPassed nccl-peers" not in told(account)


def test_checks_with_the_same_status_are_named_together():
    reused = {"verdict": "healthy", "reused": 60}
    the_pod = with_checks(nvml=PASSED, dcgm_diag=reused, nccl_loopback=reused)
    assert "1 pod for which dcgm-diag and nccl-loopback were not repeated." in why([the_pod]).summary


@pytest.mark.parametrize(
    ("refusal", "mark", "is_told"),
    [
        ("had untolerated taint(s).", "true", True),
        ("were unschedulable", "true", True),
        ("had untolerated taint(s).", "", False),
        (f"had untolerated taint {{{names.UNHEALTHY_TAINT}: }}", "", False),
        ("Insufficient cpu", "true", False),
    ],
)
def test_a_pending_pod_is_told_of_holds_only_if_the_controller_found_them_in_its_way(refusal, mark, is_told):
    waiting = annotated(pod({GPU: 1}, None, phase="Pending"), WAITS_ANNOTATION, mark)
    waiting["status"]["conditions"] = [{"type": "PodScheduled", "status": "False", "message": refusal}]

    for account in (why([waiting]), explain_pod(waiting, [], opted_in=True)):
        assert ("gpugate holds" in account.summary, "gpugate holds" in told(account)) == (is_told, is_told)
        assert f"the scheduler says: {refusal}" in told(account)


def test_a_workload_gets_its_pods_warning_about_an_unknown_gpu():
    assert "nvidia.com/h200 looks like a GPU" in told(why([pod({"nvidia.com/h200": 1})]))


@pytest.mark.parametrize("serving", ["true", "false"])
def test_a_replica_that_is_out_of_its_service_is_told_so(serving):
    replica = pod({GPU: 1})
    replica["metadata"]["labels"] = {names.SERVING_LABEL: serving}

    assert ("sends it no traffic" in told(explain_pod(replica, [], opted_in=True))) is (serving == "false")


def touched(the_pod, **entry):
    other = Elsewhere(node="n1", fault="Node n1 has a fault.", cause="GpuXidFault", since=NOW - 650, **entry)
    return annotated(the_pod, names.NOTICE_ANNOTATION, Notice(elsewhere=(other,)).encode())


def test_a_fault_of_another_member_is_the_cause_and_that_member_failed_first():
    survivor = touched(member(0, died=50), via="gang", pod="train-1-1000")

    for account in (why([survivor]), explain_pod(survivor, [], opted_in=True)):
        assert (account.failure.cause, account.failure.pod, account.failure.node) == (
            "hardware",
            "train-1-1000",
            "n1",
        )
    assert why([survivor, member(1, died=650, fault=650)]).failure.rank == 1


def test_the_echo_of_another_nodes_fault_is_the_hardware_and_that_nodes_pod_failed_first():
    echo = touched(member(0, died=651), via="nvlink")

    assert why([echo]).failure.cause == "hardware"
    assert why([echo, member(1, died=650, fault=650)]).failure.rank == 1


def test_the_event_about_an_echo_puts_no_pod_on_the_faulty_node():
    lost = finding(code="GpuLost")
    peers = {"n1": GpuNode("uid", "1", "", findings=(lost,), domain="rack")}
    origin = origin_of([Echo(gpu="GPU-0", xid=145, at=lost.since)], peers)
    facts = EventFacts(pod="train-0-aaaaa", node="n0", rank=0, needs_gang=True, elsewhere=True)
    echo = event("HardwareFault", origin.fault, 61, facts)
    own = hit("train-1-aaaaa", 60, rank=1)

    alone, both = why([], [echo]).failure, why([], [echo, own]).failure

    assert (alone.cause, alone.node, "The node n1" in alone.text) == ("hardware", None, True)
    assert (both.cause, both.pod, both.node) == ("hardware", "train-1-aaaaa", "n1")


def with_notice(the_pod, **fields):
    return annotated(the_pod, names.NOTICE_ANNOTATION, Notice(**fields).encode())


@pytest.mark.parametrize("unlucky_is", ["running", "deleted by the Job", "gone"])
def test_a_mild_fault_that_a_rank_has_lived_with_is_not_the_cause_of_anothers_crash(unlucky_is):
    unlucky = member(0, fault=3000, began=9000, cause="GpuLinkFault", code="PcieWidth")
    if unlucky_is == "deleted by the Job":
        unlucky["metadata"]["deletionTimestamp"] = timestamp(NOW - 60)
    link = Elsewhere(
        via="gang",
        node="n0",
        pod="train-0-9000",
        fault="A narrow link.",
        cause="GpuLinkFault",
        since=NOW - 3000,
    )
    crashed = with_notice(reviewed(member(1, died=100, began=9000), 100), elsewhere=(link,))
    pods = [crashed] if unlucky_is == "gone" else [unlucky, crashed]
    events = [hit("train-0-9000", 3000, rank=0, code="PcieWidth")]

    for account in (why(pods, events, failed_ago=99), explain_pod(crashed, [], opted_in=True, now=NOW)):
        assert (account.failure.cause, account.failure.rank) == ("noFault", 1)
        assert "A narrow link." in told(account)


def test_in_a_sweep_one_index_does_not_explain_anothers_crash():
    pods = [member(0, died=900, fault=905), reviewed(member(1, died=100), 100)]
    assert why(pods, failed_ago=99).failure.rank == 0

    for index in pods:
        del index["metadata"]["labels"][names.GANG_ANNOTATION]
    failure = why(pods, failed_ago=99).failure

    assert (failure.cause, failure.rank) == ("noFault", 1)


@pytest.mark.parametrize(
    ("notice", "answer"),
    [
        (Notice(fault="Any words.", cause="GpuXidFault"), ("hardware", "train-3", "n1", 3)),
        (Notice(), ("hardware", "train-3", None, 3)),
        (Notice(fault="Any words.", cause="GpuThermalFault"), None),
    ],
)
def test_the_facts_of_a_fault_reach_why_whatever_the_message_says(notice, answer):
    about = Pod("team", "train-3", "uid", "n1", rank="3")
    facts = fault_facts(News(about, notice, "Xid79", ()), "HardwareFault", "Any words.")
    sent = Event(about, "HardwareFault", "Any words.", facts=facts)

    found = why(
        [], [event(sent.reason, sent.message, 60) | {"metadata": {"annotations": sent.annotations()}}]
    ).failure

    assert (found and (found.cause, found.pod, found.node, found.rank)) == answer


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"evict_after": NOW + 300}, "a drain"),
        ({"maintenance": NOW + 3000}, "maintenance"),
        ({"elsewhere": (Elsewhere(via="gang", node="n1", evict_after=NOW + 300),)}, "a drain"),
    ],
)
def test_an_exit_after_a_notice_is_not_put_down_to_the_program(fields, words):
    account = why([with_notice(reviewed(member(0, died=100), 100), **fields)], failed_ago=99)

    assert (account.failure.cause, f"notice of {words}." in account.failure.text) == ("notice", True)
    assert "Read the program's log" not in told(account)


@pytest.mark.parametrize(("died", "words"), [(100, "was evicted"), (None, "is being evicted")])
def test_an_eviction_is_told_in_the_right_tense(died, words):
    assert words in explain_pod(member(0, died=died), [evicted("train-0-1000", 3000)], opted_in=True).summary


@pytest.mark.parametrize(
    ("phase", "cause", "words", "verdict"),
    [
        ("Succeeded", "GpuThermalFault", "has succeeded, although it was slowed", "inconclusive"),
        ("Succeeded", "GpuXidFault", "has succeeded, although it was hit", "inconclusive"),
        ("Failed", "GpuThermalFault", "was slowed by heat", "inconclusive"),
        ("Running", "GpuThermalFault", "is slowed by heat", "unhealthy"),
        ("Running", "RdmaPortFault", "was hit by a hardware fault", "unhealthy"),
    ],
)
def test_a_fault_is_told_by_what_it_did_to_the_pod(phase, cause, words, verdict):
    account = why([with_notice(pod({GPU: 1}, phase=phase), fault="A fault.", cause=cause)])

    assert (words in told(account), "bad GPUs" in told(account), account.verdict) == (True, False, verdict)


def owned(the_pod, name, created_ago, kind="Job"):
    owners = [{"kind": kind, "controller": True}]
    the_pod["metadata"] |= {"creationTimestamp": timestamp(NOW - created_ago), "ownerReferences": owners}
    return named(the_pod, name)


def struck(the_pod, ago):
    condition = {"type": names.HARDWARE_FAULT, "status": "True", "reason": "GpuLost", "message": XID}
    the_pod["status"]["conditions"] = [condition | {"lastTransitionTime": timestamp(NOW - ago)}]
    return with_notice(the_pod, fault=XID, cause="GpuXidFault", since=NOW - ago)


def rank_that_died():
    return struck(owned(member(0, died=200), "train-0-first", 1000), 200)


def test_a_job_that_has_recovered_is_told_of_its_fault_in_the_past():
    ranks = [owned(with_checks(nvml=PASSED), f"train-{rank}-bbbbb", 100) for rank in range(2)]

    account = why([rank_that_died(), *ranks])

    assert account.summary == "Job train has 2 pods on GPUs that passed. 1 pod failed earlier."
    assert (account.verdict, account.next, account.advice) == ("healthy", (), ())
    assert ("had a fault" in told(account), "has a fault" in told(account)) == (True, False)


@pytest.mark.parametrize("retries", [1, 2, 4])
@pytest.mark.parametrize("kept", [True, False])
def test_replacements_that_never_started_hide_neither_the_pod_that_died_nor_the_pending_rank(retries, kept):
    pods = [rank_that_died(), owned(with_checks(nvml=PASSED), "train-1-aaaaa", 1000)]
    events = []
    for at in range(retries):
        name, ago = f"train-0-next{at}", 150 - 30 * at
        retry = struck(owned(with_checks(phase="Failed", nvml={"verdict": "unhealthy"}), name, ago + 1), ago)
        retry["spec"]["nodeName"] = "n0"
        pods += [retry] * kept
        events.append(hit(name, ago, rank=0, node="n0", code="GpuLost"))
    pods.append(owned(pod({GPU: 1}, None, phase="Pending"), "train-0-waits", 5))

    account = why(pods, events)

    assert account.failure.pod == "train-0-first"
    assert account.summary.startswith("Job train has 1 pod with no node yet, 1 pod on GPUs that passed. ")
    assert "train-0-waits has no node yet" in told(account)
    assert account.next == ("Pod train-0-waits: It waits until the scheduler finds a node for it.",)
    assert [step.command for step in account.advice] == ["kubectl describe pod train-0-waits -n team"]


@pytest.mark.parametrize(("recovered", "blamed"), [(50, "train-0-first"), (250, "train-0-retry")])
def test_only_a_recovery_before_a_failed_replacement_makes_that_a_new_failure(recovered, blamed):
    events = [hit("train-0-first", 300), hit("train-0-retry", 200), started("train-0-works", recovered)]

    assert why([], events).failure.pod == blamed


def test_a_replacement_that_ran_has_a_failure_of_its_own():
    events = [hit("train-0-aaaaa", 300), started("train-0-bbbbb", 200), hit("train-0-bbbbb", 100)]

    assert why([], events).failure.pod == "train-0-bbbbb"


@pytest.mark.parametrize(
    ("refusing", "words", "has_advice"),
    [
        (["web"], "The PodDisruptionBudget web allows no disruption", True),
        (["web", "all"], "several PodDisruptionBudgets: web, all", True),
        (None, "may be refusing it", True),
        ([], "no PodDisruptionBudget refuses it", False),
    ],
)
def test_an_eviction_that_is_due_names_what_refuses_it(refusing, words, has_advice):
    guarded = with_notice(named(pod({GPU: 1}), "web-0"), evict_after=NOW - 180)
    budgets = None if refusing is None else {"web-0": refusing}

    text = told(explain_pod(guarded, [], opted_in=True, now=NOW, budgets=budgets))

    assert ("is to be evicted" in text, words in text, "evicted after" in text) == (True, True, False)
    assert ("kubectl describe poddisruptionbudget" in text) is has_advice
    assert "It is evicted after" in told(explain_pod(guarded, [], opted_in=True, now=NOW - 200))


def test_a_job_with_no_pods_has_no_logs_to_save():
    assert "logs" not in told(why([], failed_ago=60))
    assert "Once you have its logs" in told(why([member(0, died=61)], failed_ago=60))


def test_a_live_replica_on_a_lost_gpu_is_to_be_deleted():
    account = why([struck(owned(pod({GPU: 1}), "model-x-aaaaa", 900, "ReplicaSet"), 60)])

    assert account.advice[0].command == "kubectl delete pod model-x-aaaaa -n team"
    assert all(
        words in told(account) for words in ("can run no work", "has a fault", "no notice of an eviction")
    )
