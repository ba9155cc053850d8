"""One tenant's names reach no other tenant, no Node, and no file that is meant for a vendor.

The marked tenant's pods, process and argument have names that nothing else has, and so has its namespace.
Each step also finds the names where operators may read them, which shows that gpugate did see them.
"""

import json
import subprocess
import tarfile
from contextlib import ExitStack

import pytest

from gpugate.api import names
from gpugate.kube.client import GPUNODES, NODES, Api, ApiError, namespaced
from monitor.repair.evidence import BUG_REPORT, FOLDER
from sandbox.hardware.faults.kernel_log import xid_line
from sandbox.incidents import History, baselines, in_mode, lifecycle, running_on
from sandbox.nodes.device_plugin import LIBRARIES
from sandbox.programs import tool
from sandbox.scenes.workloads import gpu_of
from sandbox.shell import wait_for
from sandbox.workloads import is_running, pod_spec, results, running_in
from tests.integration.views.commands import gpugate, user_with
from tests.unit.selftest.test_selftest import files_of, selftest

POD = "marked-pod"
PROCESS = "a, marked-llm"  # an Xid's line has ", " between its fields
ARGUMENT = "tenants_secret"  # the stand-in for NVIDIA's bug report quotes it from the journal
TOLERATION = {"key": names.UNHEALTHY_TAINT, "operator": "Exists"}


@pytest.fixture
def values():
    return {"drain": {"timeout": "5s"}, "budgets": {"held": 2}}


class Tenants:
    """The marked tenant, and another one whose every view is recorded, along with the Nodes."""

    def __init__(self, stage, folder, stack):
        self.stage, self.cluster = stage, stage.cluster
        self.marked, self.other = stage.namespace(), stage.namespace()
        self.marks = (self.marked, POD, "marked-llm", ARGUMENT)
        self.others_view = ""
        self._kubeconfig = user_with(self.cluster, "view", self.other)
        # Conditions and annotations come and go, so every version of each object is kept.
        self._watched = {kind: folder / f"{kind}.json" for kind in ("nodes", "pods")}
        for kind, kubeconfig in (("nodes", self.cluster.kubeconfig), ("pods", self._kubeconfig)):
            command = [tool("kubectl"), f"--kubeconfig={kubeconfig}", f"--cache-dir={folder}", "get", kind]
            output = stack.enter_context(self._watched[kind].open("w"))
            watch = stack.enter_context(subprocess.Popen([*command, "--watch", "-ojson"], stdout=output))
            stack.callback(watch.kill)

    def leaks(self, text):
        return [line.strip()[:300] for line in text.splitlines() if any(mark in line for mark in self.marks)]

    def record_of(self, node):
        return json.dumps(self.cluster.api.get(f"{GPUNODES}/{node}"))

    def look_as_the_other_tenant(self):
        api = Api.connect(self._kubeconfig)
        texts = [json.dumps(list(api.items(namespaced(self.other, "events"))), indent=1)]
        for pod in api.items(namespaced(self.other, "pods")):
            name = pod["metadata"]["name"]
            for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
                try:
                    path = f"{namespaced(self.other, 'pods', name)}/log"
                    texts.append(api.text(path, {"container": container["name"]}))
                except ApiError as error:  # as when the container has not started
                    assert not error.denied
            texts.append(gpugate(self._kubeconfig, "why", f"pod/{name}").output)
            texts.append(gpugate(self._kubeconfig, "why", f"pod/{name}", "-ojson").output)
        for subject in ("deployment/serve", *self.cluster.machines):
            texts.append(gpugate(self._kubeconfig, "why", subject).output)
        self.others_view += "\n".join([*texts, self._watched["pods"].read_text()])

    def send_the_next_pod(self, name, node, gpus):
        """The other tenant's pod gets onto a held node. Returns the result of its first check."""
        spec = pod_spec(gpus=gpus, on=node) | {"tolerations": [TOLERATION], "restartPolicy": "Never"}
        self.stage.create_pod(self.other, name, spec)
        result = wait_for(name, lambda: results(self.stage.pod(self.other, name)).get(names.NVML), 90)
        self.look_as_the_other_tenant()
        return result

    def on_the_nodes(self):
        events = self.cluster.api.items("/api/v1/events", {"fieldSelector": "involvedObject.kind=Node"})
        now = list(self.cluster.api.items(NODES))
        return "\n".join([json.dumps([*events, *now], indent=1), self._watched["nodes"].read_text()])


def marked_program(spec, *, on_every_gpu=False):
    """It prints its GPUs, and then its own name and command line as the kernel knows them."""
    own = "/proc/$$$$"  # the kubelet turns $$ into $
    script = f'echo "$NVIDIA_VISIBLE_DEVICES,"; cat {own}/comm {own}/cmdline; echo; sleep infinity & wait'
    start = f'"/tmp/{PROCESS}" -c "$0" --key={ARGUMENT}'
    if on_every_gpu:  # the stand-in for NVML lists the processes that have a GPU's file locked
        start = f"for gpu in {LIBRARIES}/GPU-*; do flock --shared --no-fork $gpu {start} & done; wait"
    spec["containers"][0]["command"] = ["sh", "-c", f'cp /bin/sh "/tmp/{PROCESS}"; {start}', script]
    return spec


def fail_a_check(tenants):
    """On a100, a check fails in the marked pod and is confirmed there. Then the next pod gets those GPUs."""
    stage, history = tenants.stage, History(tenants.cluster, "a100")
    stage.inject("wrong-sums", "a100", 3)
    stage.create_pod(tenants.marked, POD, marked_program(pod_spec(gpus=8, on="a100")), running_in("pod"))
    wait_for("the confirmation", lambda: history.find("CheckConfirmed"), 120)
    assert f"{tenants.marked}/{POD}" in history.find("CheckFailed").message
    assert lifecycle(tenants.cluster, "a100").incident.failed_check.pod == POD

    tenants.cluster.api.delete(namespaced(tenants.marked, "pods", POD))
    assert tenants.send_the_next_pod("after-a-failed-check", "a100", 8).code == "WrongSums"


def share_h100(tenants):
    """Returns the marked tenant's pod, which runs beside one of the other tenant's."""
    stage = tenants.stage
    stage.deploy(tenants.marked, POD, marked_program(pod_spec(on="h100")))
    stage.deploy(tenants.other, "serve", pod_spec(on="h100"))
    wait_for("the neighbour", lambda: running_on(stage, tenants.other, "h100", "serve"), 90)
    pod = wait_for("the marked pod", lambda: running_on(stage, tenants.marked, "h100", POD), 90)
    wait_for("its names", lambda: all(mark in stage.log(pod, "train") for mark in (PROCESS, ARGUMENT)))
    return pod


def leave_a_process(tenants):
    """Marked processes are on GPUs that their pod was not given, and the next pod finds them there."""
    stage, cluster, name = tenants.stage, tenants.cluster, f"{POD}-leftover"
    history = History(cluster, "h100")
    wait_for("a baseline", lambda: any(test.startswith("nvml") for test in baselines(cluster, "h100")))
    stage.create_pod(tenants.marked, name, marked_program(pod_spec(gpus=1, on="h100"), on_every_gpu=True))
    pod = wait_for(name, lambda: is_running(found := stage.pod(tenants.marked, name)) and found, 90)
    wait_for("its processes", lambda: stage.log(pod, "train").count(ARGUMENT) >= 8)

    assert tenants.send_the_next_pod("after-a-leftover", "h100", 2).code == names.NOT_IDLE
    wait_for("the incident", history.entries)
    cluster.api.delete(namespaced(tenants.marked, "pods", name))
    wait_for("the release", lambda: lifecycle(cluster, "h100").incident is None, 120)


def log_faults(tenants, pod):
    """The kernel logs the marked process, in its own Xid, in a stall and in a fatal Xid of the free GPUs."""
    stage, machine = tenants.stage, tenants.cluster.machines["h100"]
    name, process = pod["metadata"]["name"], f"pid=4242, name={PROCESS}"
    machine.log(
        xid_line(gpu_of(stage, pod), 13, f"{process}, Graphics Exception"),
        f"{PROCESS}[4242]: segfault at 0 ip 00007f in libnvidia-{ARGUMENT}.so",
        f"oom-kill:task_memcg=/kubepods/{tenants.marked}/{name},task={PROCESS},pid=4242",
        f'audit: type=1327 proctitle="{PROCESS} --key={ARGUMENT} --nvidia"',
        f"watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [{PROCESS}:4242]",
        f"CPU: 3 UID: 1000 PID: 4242 Comm: {PROCESS} Tainted: G           OE      6.12.0 #1",
        "RIP: 0010:os_acquire_spinlock+0x12/0x30 [nvidia]",
        *(xid_line(gpu, 119, f"{process}, Timeout waiting for RPC from GSP!") for gpu in range(8)),
    )
    wait_for("the hold", lambda: stage.is_held("h100") and "Xid119" in tenants.record_of("h100"))
    assert tenants.send_the_next_pod("after-an-xid", "h100", 4).code == "Xid119"


def block_the_drain_and_repair(tenants, pod):
    cluster, history = tenants.cluster, History(tenants.cluster, "h100")
    budgets = namespaced(tenants.marked, "poddisruptionbudgets", group="policy/v1")
    budget = {"minAvailable": 1, "selector": {"matchLabels": {"app": POD}}}
    cluster.api.create(budgets, {"metadata": {"name": POD}, "spec": budget})
    with in_mode(cluster, "repair", "h100"):
        overdue = wait_for("the drain to be overdue", lambda: history.find("DrainOverdue"), 90)
        assert f"{tenants.marked}/{pod['metadata']['name']}" in overdue.message
        tenants.look_as_the_other_tenant()
        cluster.api.delete(f"{budgets}/{POD}")
        wait_for(
            "the reset and the release", lambda: history.find("ResetDone") and history.find("Verified"), 180
        )
    tenants.look_as_the_other_tenant()
    captured = (cluster.machines["h100"].root / FOLDER).glob(f"*/{BUG_REPORT}")
    assert any(ARGUMENT in path.read_text() for path in captured)


def saved_files(cluster, folder):
    """Returns, by name, all that `gpugate report` and `gpugate selftest --save` write."""
    files = {}
    for node in cluster.machines:
        path = folder / f"{node}.tar.gz"
        assert gpugate(cluster.kubeconfig, "report", node, f"--file={path}").exit_code == 0
        with tarfile.open(path) as archive:
            files |= {entry.name: archive.extractfile(entry).read().decode() for entry in archive}
    selftest(cluster.machines["h100"], "--save", folder / "selftest")
    saved = files_of(folder / "selftest")
    return files | {str(path.relative_to(folder)): data.decode() for path, data in saved.items()}


def test_a_tenants_names_reach_no_other_tenant_no_node_and_no_saved_file(cluster, stage, tmp_path):
    with ExitStack() as stack:
        tenants = Tenants(stage, tmp_path, stack)
        fail_a_check(tenants)
        pod = share_h100(tenants)
        leave_a_process(tenants)
        log_faults(tenants, pod)
        block_the_drain_and_repair(tenants, pod)
        files = saved_files(cluster, tmp_path)
        on_nodes = tenants.on_the_nodes()

    places = {"the other tenant's view": tenants.others_view, "the Nodes": on_nodes}
    places |= {name: f"{name}\n{text}" for name, text in files.items()}
    assert {place: leaks for place, text in places.items() if (leaks := tenants.leaks(text))} == {}

    # Each place does tell of these faults, so the search has had the right texts.
    xid = "name=[removed], Timeout waiting for RPC"
    [bug_report] = [name for name in files if name.endswith(BUG_REPORT)][-1:]
    expected = {
        "the other tenant's view": (xid, "another process", "WrongSums", names.HARDWARE_FAULT, "Evicted"),
        "the Nodes": (
            xid,
            "Graphics Exception",
            "DriverStall",
            "CheckFailed",
            "DrainOverdue",
            "ResetStarted",
        ),
        "gpugate-h100/report.txt": (xid, "reset"),
        "gpugate-a100/report.txt": ("WrongSums",),
        "gpugate-h100/h100/now/kernel.log": (xid,),
        bug_report: ("Start of NVIDIA bug report", "[removed]"),
        "selftest/kernel-log.txt": (xid,),
        "selftest/selftest.json": (xid,),
    }
    absent = [(place, words) for place in expected for words in expected[place] if words not in places[place]]
    assert absent == []
    stage.force_release("a100")
