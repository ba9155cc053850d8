"""The repair method that runs a privileged Job on the faulty node.

The Job captures the evidence, and then runs the step's `command` in a chroot on the host.
"""

from collections.abc import Iterable

from gpugate.api.findings import Remedy
from gpugate.api.incident import Attempt
from gpugate.api.record import Json
from gpugate.config.repair import RepairStep
from gpugate.config.root import Settings
from gpugate.kube.access import Right
from monitor.controller import manifests
from monitor.controller.cache.snapshot import Node
from monitor.controller.node.actions import StartRepair
from monitor.controller.node.facts import Facts
from monitor.controller.node.methods.base import Method, Progress, Stage, Target, create_job, find_work

_HOST = "/host"


class NodeJob(Method):
    name = "command"
    runs_on_node = True
    guards_silent_nodes = False  # its Job cannot start there

    def is_set_up(self, step: RepairStep) -> bool:
        return bool(step.command)

    def rights(self, step: RepairStep, namespace: str) -> Iterable[Right]:
        return [Right("create", "jobs", "batch", namespace=namespace)]

    def launch(self, target: Target, start: StartRepair, step: RepairStep) -> None:
        create_job(target, repair_job(start, target.view.node, target.settings))

    def progress(self, facts: Facts, attempt: Attempt, name: str) -> Progress:
        work = find_work(facts.view, name)
        if not (work or attempt.launched):
            return Progress(Stage.NOT_LAUNCHED)
        # A reboot's own Job often fails as the node goes down, so only a reset's Job says how it went.
        if work is None or work.succeeded is None or attempt.repair is not Remedy.RESET:
            return Progress(Stage.UNDER_WAY)
        if work.succeeded:
            return Progress(Stage.DONE)
        return Progress(Stage.FAILED, f"see the log of the Job {name}")


def _recipe(attempt: Attempt, step: RepairStep) -> list[str]:
    """Returns the step's command, with the UUIDs of the GPUs to reset filled in.

    For a reset of all GPUs, the arguments that contain `{gpus}` are dropped.
    """
    if attempt.repair is Remedy.RESET and not attempt.gpus:
        return [word for word in step.command if "{gpus}" not in word]
    return [word.replace("{gpus}", ",".join(attempt.gpus)) for word in step.command]


def repair_job(start: StartRepair, node: Node, settings: Settings) -> Json:
    """Returns the manifest of the privileged Job that repairs a node, or only captures evidence."""
    attempt, step = start.attempt, settings.repair_step(start.attempt.repair, node.pool)
    timeout, capture = int(step.timeout), settings.repair.evidence_timeout
    arguments = [f"--host-root={_HOST}", f"--boot-id={attempt.boot_id}"]
    arguments += [f"--driver-root={root}" for root in settings.agent.nvml.driver_roots]
    if attempt.repair is Remedy.RESET:  # a reset fails until the last process has closed the GPU
        arguments.append(f"--retry-for={timeout // 2}")
    if capture:
        arguments += [f"--evidence={start.step}", f"--evidence-timeout={capture:g}"]
    if not start.only_evidence:
        arguments += ["--", *_recipe(attempt, step)]
    container = {
        "name": attempt.repair.lower(),
        "image": settings.images.services,
        "imagePullPolicy": settings.images.pull_policy,
        "command": ["gpugate", "run-recipe"],
        "args": [manifests.literal(word) for word in arguments],
        "securityContext": {"privileged": True, "runAsUser": 0},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "volumeMounts": [{"name": "host", "mountPath": _HOST}],
    }
    spec = {
        **manifests.own_pod_spec(settings),
        "nodeName": node.name,
        "containers": [container],
        "volumes": [{"name": "host", "hostPath": {"path": settings.host_root, "type": "Directory"}}],
    }
    pod = {"metadata": manifests.marks_of(start.step, node, "repair"), "spec": spec}
    return manifests.job(start.step, node, pod, deadline=timeout + int(capture))
