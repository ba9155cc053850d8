"""The `dcgm-diag` check: NVIDIA's diagnostic, run by the node's hostengine on the pod's GPUs alone."""

import os

from gpugate.api.names import DCGM_DIAG, SHARED_GPU
from gpugate.checking.channel import NODE_IP_VARIABLE
from gpugate.hardware.dcgm.dcgmi import DcgmUnavailable, find_hostengine
from gpugate.hardware.dcgm.diag import run_diag
from gpugate.hardware.dcgm.judge import judge_diagnosis
from preflight.gpus import describe, sharing_reason, testable_gpus
from preflight.run import CheckRun, DoesNotApply, NotTested

_ON_MIG = "MigNotSupported"
_HOW_TO_ENABLE = (
    "The GPU Operator runs none by default: install it with `--set dcgm.enabled=true`, or point gpugate's "
    "dcgm.addresses at one, or set checks.dcgmDiag.enabled=false"
)


def check(run: CheckRun) -> None:
    gpus = testable_gpus(run)
    if any(gpu.mig for gpu in gpus):
        raise DoesNotApply(_ON_MIG, "not tested: DCGM's diagnostic does not run on MIG slices")
    level = run.request.checks.dcgm_diag.level_for(verifying=run.request.verifying)
    if level > 1 and (reason := sharing_reason(run, gpus)):
        run.note(SHARED_GPU, f"level 1, which loads no GPU, ran in place of level {level}: {reason}")
        level = 1
    run.say(f"Testing: DCGM's level {level} diagnostic on {describe(gpus)}")
    uuids = [gpu.uuid for gpu in gpus]
    node_ip = os.environ.get(NODE_IP_VARIABLE, "")
    try:
        settings = run.request.dcgm.with_engine(run.request.node.engine_ip)
        engine = find_hostengine(settings, node_ip=node_ip, uuids=uuids, timeout=run.seconds_left)
        pod_gpus = {number: part for number, part in engine.gpus.items() if part.uuid in uuids}
        run.gpus = uuids
        diagnosis = run_diag(
            engine.address,
            pod_gpus,
            level=level,
            timeout=run.seconds_left,
            on_busy=lambda: run.say("DCGM is testing another pod's GPUs; waiting for a turn"),
        )
    except DcgmUnavailable as error:
        raise _why_not_tested(error, run) from error
    if "MIG" in diagnosis.not_run.split():  # DCGM also refuses a whole GPU if another GPU has slices
        raise DoesNotApply(_ON_MIG, "not tested: DCGM's diagnostic does not run on a node with MIG slices")
    findings = judge_diagnosis(diagnosis, run.request.dcgm, pod_gpus, run.request.xids)
    run.record(run.test_id(DCGM_DIAG, f"level-{level}"), findings)


def _why_not_tested(error: DcgmUnavailable, run: CheckRun) -> NotTested:
    """Returns the error that ends the check.

    If the node has never had a hostengine, the error says that the check does not apply.
    """
    if error.code != "DcgmUnreachable":
        return NotTested(error.code, str(error))
    message = f"{error}. {_HOW_TO_ENABLE}"
    if run.request.node.has_engine:
        return NotTested(error.code, message)
    return DoesNotApply(error.code, message)
