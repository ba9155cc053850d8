"""`gpugate release --dry-run` must predict what the controller does with the real release."""

from dataclasses import replace

import pytest

from cli.requests.live_node import LiveNode
from cli.requests.release import Release
from gpugate.util.errors import GpugateError
from tests.unit.controller.model import HOUR
from tests.unit.controller.test_platform_repair import KARPENTER, fleet


def deleted_node():
    model = fleet("karpenter")
    model.edit_node("n0", platform=KARPENTER)
    model.fail("n0", "replace")
    model.settle()
    return model


def node_marked_for_replacement():
    model = fleet("gke")
    model.fail("n0", "replace")
    model.settle()
    return model


def node_with_a_mark_that_the_values_no_longer_name():
    model = node_marked_for_replacement()
    model.configure(mode="block")
    model.wait(HOUR)
    return model


def dry_run(model, *, force=False, **changes):
    live = replace(LiveNode(model.look("n0"), model.settings), **changes)
    Release.plan(live, [], model.now, force=force, accept=False).report_dry_run()


@pytest.mark.parametrize("force", [False, True])
@pytest.mark.parametrize("prepare", [deleted_node, node_with_a_mark_that_the_values_no_longer_name])
def test_a_dry_run_is_refused_for_the_same_reason_as_the_release(prepare, force, capsys):
    model = prepare()

    with pytest.raises(GpugateError) as refusal:
        dry_run(model, force=force)
    model.release("n0", force=force, accept=False)

    assert model.status().phase == "Refused"
    assert (
        str(refusal.value) == f"n0 would not be released, as {model.status().message}. See `gpugate why n0`"
    )
    assert capsys.readouterr().out == ""


def test_a_dry_run_succeeds_if_the_release_does(capsys):
    model = node_marked_for_replacement()

    dry_run(model)
    model.release("n0", force=False, accept=False)

    assert model.status().phase == "Done"
    assert capsys.readouterr().out.startswith("n0 would be released once it passes any checks that are due.")


def test_a_refusal_says_if_it_rests_on_settings_that_were_only_assumed():
    with pytest.raises(GpugateError, match="settings cannot be read"):
        dry_run(node_with_a_mark_that_the_values_no_longer_name(), knows_settings=False)
