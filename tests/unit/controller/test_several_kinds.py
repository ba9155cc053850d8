"""The rule for release on a node whose check pod runs each check once for each kind of device."""

import pytest

from tests.unit.controller.model import GPU, GPUS, Model, outcome

WHOLE, SLICED = GPUS[:2], GPUS[2:]


def verified_with(on_slices):
    """Verifies a node whose last GPU had a fault. `on_slices` is how `nccl-loopback` ends there."""
    model = Model()
    model.edit_node("n0", allocatable={GPU: 2, "nvidia.com/mig-3g.40gb": 4})
    model.fail("n0", gpu=GPUS[-1])
    model.settle()
    model.reboot("n0")
    model.recover("n0")
    model.wait(model.settings.verify.hold + 1)
    [pod] = model.unfinished_checks("n0")
    outcomes = [outcome("nvml", "healthy", model.now, gpus) for gpus in (WHOLE, SLICED)]
    outcomes.append(outcome("dcgm-diag", "inconclusive", model.now, (), not_run=True)._replace(not_run=True))
    for check in ("nccl-loopback", "compute"):
        outcomes.append(outcome(check, "healthy", model.now, WHOLE))
        if on_slices:
            last = outcome(check, at=model.now, gpus=SLICED, **on_slices)
            outcomes.append(last._replace(not_run=bool(last.result.not_run)))
    model.edit_pod(pod, finished=True, outcomes=tuple(outcomes))
    return model


def test_the_passes_of_its_containers_add_up():
    assert verified_with({"verdict": "healthy"}).state() == "Healthy"


@pytest.mark.parametrize(
    "on_slices",
    [
        None,
        {"verdict": "inconclusive", "code": "NcclFailed"},
        {"verdict": "inconclusive", "code": "SharedGpu", "not_run": True},
        {"verdict": "inconclusive", "code": "NoGpu", "not_run": True},
    ],
)
def test_a_pass_on_the_whole_gpus_does_not_stand_in_for_the_slices(on_slices):
    assert verified_with(on_slices).held() == {"n0"}


def test_a_failure_on_the_slices_blames_only_their_gpus():
    model = verified_with({"verdict": "unhealthy", "code": "WrongSums"})

    assert [failed.gpus for failed in model.spec().incident.confirmed] == [SLICED]
