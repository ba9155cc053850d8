"""Scenes about a node's history (repeat offenders, a report for the vendor) and planned maintenance."""

import json
import tarfile
import time

from gpugate.api import names
from gpugate.api.gpunode import Transition
from gpugate.api.history import open_history
from gpugate.api.notice import notice_of
from gpugate.api.record import Json
from gpugate.config.base import DAY
from gpugate.kube.client import GPUNODES, HISTORIES, NODES
from gpugate.util.errors import GpugateError
from sandbox.incidents import History, in_mode, lifecycle, running_on
from sandbox.paths import run_dir
from sandbox.scenes.runner import restart_kubelet
from sandbox.shell import wait_for
from sandbox.stage import Scene, Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import is_running, node_of, pod_spec

_GKE_WINDOW = "cloud.google.com/scheduled-maintenance-time"
_KEEP_OFF = {"key": names.PROBATION_LABEL, "operator": "NotIn", "values": [names.REPEAT_OFFENDER]}


def _overheat_once(stage: Stage, gpu: int) -> None:
    history = History(stage.cluster, "h100")
    stage.inject("overheat", "h100", gpu)
    # The taint comes before the record, and a record with no incident would look like the node's return.
    wait_for("the hold", lambda: stage.is_held_on_record("h100"))
    stage.clear("overheat", "h100", gpu)
    stage.expect("h100 is held, and comes back", lambda: lifecycle(stage.cluster, "h100").incident is None)
    wait_for(
        "its history",
        lambda: _latest(stage).get("closed") == history.entries()[-1].at or history.find("RepeatOffender"),
    )


def _latest(stage: Stage) -> Json:
    return dict(
        ((stage.cluster.api.find(f"{HISTORIES}/h100") or {}).get("spec", {}).get("episodes") or [{}])[-1]
    )


def _forget_and_age(stage: Stage) -> None:
    """Rewrites a node's past as if its latest incident had been three days ago, and the only one."""
    api, path = stage.cluster.api, f"{HISTORIES}/h100"
    episode = open_history(api.get(path))[0].episodes[-1]
    times = {key: at - 3 * DAY for key in ("opened", "closed", "held_since") if (at := getattr(episode, key))}
    api.patch(path, {"spec": {"episodes": [episode.model_copy(update=times).to_json()]}})
    for node in stage.cluster.machines:
        api.patch(
            f"{GPUNODES}/{node}", {"spec": {"forgiven": None, "lastIncident": None, "earlierIncidents": None}}
        )
    api.delete(f"{HISTORIES}/a100")


def _mark(stage: Stage, node: str) -> str | None:
    label: str | None = stage.cluster.node(node)["metadata"]["labels"].get(names.PROBATION_LABEL)
    return label


def _swap(stage: Stage, gpu: int) -> None:
    machines = [stage.cluster.machines[node] for node in ("h100", "a100")]
    keys = (f"gpu.{gpu}.uuid", f"gpu.{gpu}.serial")
    identities = [{key: machine.state()[key] for key in keys} for machine in machines]
    for machine, identity in zip(machines, reversed(identities), strict=True):
        machine.set(identity)
        machine.reinstall_driver()


def lemon(stage: Stage) -> None:
    cluster, team, gpu = stage.cluster, stage.namespace(opted_in=False), 5
    serial = cluster.machines["h100"].state()[f"gpu.{gpu}.serial"]
    terms = {"nodeSelectorTerms": [{"matchExpressions": [_KEEP_OFF]}]}
    careful = pod_spec(on="h100") | {
        "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    }
    stage.create_pod(team, "large", careful)
    wait_for("a large job", lambda: is_running(stage.pod(team, "large")))
    stage.act(f"Let GPU {gpu} of h100 overheat, and date that three days back")
    _overheat_once(stage, gpu)
    _forget_and_age(stage)
    stage.act("Let it overheat again")
    _overheat_once(stage, gpu)
    stage.expect("h100 has the probation taint", lambda: names.PROBATION_TAINT in cluster.taints("h100"))
    stage.check("`gpugate status` says why", "2 hardware incidents in 28 days" in stage.gpugate("status"))
    stage.create_pod(team, "next", pod_spec(prefer="h100"))
    stage.expect("a pod that prefers h100 goes to a100", lambda: node_of(stage.pod(team, "next")) == "a100")

    stage.act("Restart the kubelet under a job that keeps off repeat offenders")
    restart_kubelet(stage, "h100")
    stage.check(
        "it runs on, as the label waits for it",
        is_running(stage.pod(team, "large")) and not _mark(stage, "h100"),
    )
    stage.delete_namespaces()
    stage.expect("once it has ended, the label comes", lambda: _mark(stage, "h100") == names.REPEAT_OFFENDER)

    stage.act("Swap that GPU with one of a100")
    _swap(stage, gpu)
    stage.expect("a100 is now the repeat offender", lambda: _mark(stage, "a100") == names.REPEAT_OFFENDER)
    stage.expect("h100 no longer is", lambda: names.PROBATION_TAINT not in cluster.taints("h100"))

    def has_moved() -> bool:
        story = json.loads(stage.gpugate("history", serial, "--output=json"))
        return (story["node"], story["hardwareIncidents"]) == ("a100", 2)

    stage.expect(f"`gpugate history {serial}` has both incidents, and its new node", has_moved)
    stage.quote(stage.gpugate("history", serial))
    for node in cluster.machines:
        cluster.api.delete(f"{HISTORIES}/{node}")


def rma(stage: Stage) -> None:
    cluster, machine, gpu = stage.cluster, stage.cluster.machines["h100"], 3
    serial, path = machine.state()[f"gpu.{gpu}.serial"], run_dir() / f"report-{time.time():.0f}.tar.gz"
    with in_mode(cluster, "repair", "h100"):
        history = History(cluster, "h100")
        stage.act("In the mode repair, let a GPU have a double-bit error, whose row then cannot be remapped")
        stage.inject("xid-48", "h100", gpu)
        stage.expect(
            "the agent lets go for a reset",
            lambda: cluster.condition("h100", names.Condition.DEVICE) == "Unknown",
        )
        stage.inject("remap-failed", "h100", gpu)
        stage.expect(
            "the reset wipes the error's count", lambda: f"gpu.{gpu}.ecc_uncorrected" not in machine.state()
        )
        stage.expect("the GPU is an RMA candidate", lambda: history.find("RmaCandidate"))
        stage.expect(
            "the node needs a human", lambda: lifecycle(cluster, "h100").state is names.State.NEEDS_HUMAN
        )
        stage.check(
            "it was reset only once",
            [r for r in history.reasons() if r.endswith("Started")] == ["DrainStarted", "ResetStarted"],
        )
        stage.check("`gpugate status` says so", "RMA candidate" in stage.gpugate("status"))
        stage.act(f"Run `gpugate report {serial}`")
        page = stage.gpugate("report", serial, f"--file={path}")
        stage.quote(page)
    with tarfile.open(path) as archive:
        texts = {
            member.name: file.read().decode() for member in archive if (file := archive.extractfile(member))
        }
    everything = "".join(texts.values())
    stage.check(
        "its page names the candidate", f"{serial} is an RMA candidate" in page and "approved" not in page
    )
    before = [text for name, text in texts.items() if name.endswith("nvidia-bug-report.log")]
    stage.check(
        "it has the bug report from before the reset", before and f"gpu.{gpu}.ecc_uncorrected=1" in before[-1]
    )
    stage.check(
        "it has the Xid's line, and nothing of a tenant's",
        "48, DBE" in everything and "tenants_secret" not in everything,
    )
    stage.force_release("h100")


def _end_of_drain(history: History) -> Transition | None:
    drains = (entry for entry in history.entries() if entry.reason == "MaintenanceDrain")
    return next((entry for entry in drains if "no GPU pod is left" in entry.message), None)


def maintenance(stage: Stage) -> None:
    cluster, team = stage.cluster, stage.namespace(opted_in=False)
    if not isinstance(cluster, FullCluster):
        raise GpugateError("this scene needs the full tier, which has a receiver")
    boot_id = cluster.machines["h100"].boot_id_file

    def announce(value: str | None) -> None:
        cluster.api.patch(f"{NODES}/h100", {"metadata": {"labels": {_GKE_WINDOW: value}}})

    with in_mode(cluster, "repair", "h100"):
        stage.deploy(team, "train", pod_spec(prefer="h100"))
        pod = wait_for("a workload on h100", lambda: running_on(stage, team, "h100"))["metadata"]["name"]
        history, before, window = History(cluster, "h100"), boot_id.read_text(), int(time.time()) + 13
        stage.act("Announce maintenance of h100 as GKE does, 13 s ahead")
        announce(str(window))
        try:
            stage.expect("h100 takes no new work", lambda: stage.is_held("h100"))
            stage.expect(
                "its pod is told when",
                lambda: (n := notice_of(stage.pod(team, pod))) and n.maintenance and n.evict_after,
            )
            state = lifecycle(cluster, "h100").state
            stage.check("its state is Maintenance", state is names.State.MAINTENANCE)
            drained = stage.expect("it is drained", lambda: _end_of_drain(history))
            stage.check("it was empty before the window", drained.at < window)
            stage.expect("its pod's replacement runs on a100", lambda: running_on(stage, team, "a100"))
            stage.act("Reboot it as the cloud would, and take the announcement away")
            cluster.machines["h100"].reboot_request.touch()
            wait_for(
                "the reboot",
                lambda: (
                    boot_id.read_text().strip()
                    == cluster.node("h100")["status"]["nodeInfo"]["bootID"]
                    != before.strip()
                ),
                120,
            )
        finally:
            announce(None)
        stage.expect(
            "it is verified and back", lambda: history.find("Verified") and not stage.is_held("h100"), 180
        )
    stage.check(
        "it had no repair, and is not on probation",
        not (history.find("RebootStarted") or cluster.taints("h100")),
    )

    def received() -> list[str]:
        own = {
            notification["id"]: notification["data"]["reason"]
            for notification in cluster.notifications()
            if notification.get("subject") == "h100"
        }
        return list(own.values())[-len(history.reasons()) :]

    stage.expect("the receiver has had each step", lambda: received() == history.reasons())
    stage.quote(str(history))


SCENES = [
    Scene("lemon", "A repeat offender is scheduled last, and its history follows its GPU", lemon),
    Scene("rma", "A report for the vendor holds the evidence from before the repair", rma),
    Scene("maintenance", "Planned maintenance, from the notice to the release", maintenance),
]
