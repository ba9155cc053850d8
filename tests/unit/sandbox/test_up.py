"""What `gpugate sandbox up` makes of its options, before anything starts."""

import pytest
from click.testing import CliRunner

from cli.main import main
from gpugate.config.root import Settings
from sandbox.cluster import node_models
from sandbox.tiers import new_cluster


@pytest.mark.parametrize(
    ("tier", "nodes", "message"),
    [
        ("full", 9, "the full tier runs from 1 to 8 nodes, not 9; `--tier control-plane` runs up to 200"),
        ("kind", 9, "the kind tier runs from 1 to 8 nodes, not 9"),
        ("control-plane", 201, "the control-plane tier runs from 1 to 200 nodes, not 201\n"),
        ("control-plane", 10**12, "from 1 to 200 nodes"),
        ("full", 0, "from 1 to 8 nodes, not 0\n"),
        ("full", -3, "from 1 to 8 nodes, not -3\n"),
        ("full", "many", "'many' is not a valid integer"),
    ],
)
def test_a_number_of_nodes_outside_the_limits_is_refused_before_anything_starts(
    tmp_path, monkeypatch, tier, nodes, message
):
    monkeypatch.setenv("GPUGATE_CACHE", str(tmp_path))

    result = CliRunner().invoke(main, ["sandbox", "up", f"--tier={tier}", f"--nodes={nodes}"])

    assert result.exit_code == 2
    assert message in result.output
    assert list(tmp_path.iterdir()) == []


def test_the_nodes_alternate_between_the_models_and_begin_with_those_that_the_manual_names():
    assert node_models(1) == {"h100": "h100"}
    assert node_models(4) == {"h100": "h100", "a100": "a100", "h100-2": "h100", "a100-2": "a100"}
    assert len(node_models(200)) == 200


@pytest.mark.parametrize("nodes", [2, 200])
def test_chart_defaults_change_only_where_the_hardware_is_and_the_labels_for_the_modes(nodes):
    values = new_cluster("control-plane", nodes=nodes, chart_defaults=True).values

    settings, defaults = Settings.model_validate(values).model_dump(), Settings().model_dump()

    assert {key for key in settings if settings[key] != defaults[key]} == {"dcgm", "pools"}
    assert values["dcgm"].keys() == {"addresses"}
    assert not any("budgets" in pool for pool in values["pools"])


def test_the_waits_are_short_unless_the_charts_are_asked_for():
    settings = Settings.model_validate(new_cluster("control-plane").values)

    assert settings.drain.evict_after < Settings().drain.evict_after
