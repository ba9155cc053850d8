"""What real Helm says at an install, and that `gpugate doctor` says the same."""

import json

import pytest

from cli.doctor.protections import OPT_IN, summarize
from gpugate import __version__
from gpugate.config.loading import parse_settings
from gpugate.util.errors import GpugateError
from sandbox.paths import CHART
from tests.integration.chart.helm import IMAGES, dry_install

RECEIVER = {"notifications": {"receivers": [{"name": "on-call", "secret": "on-call"}]}}
POOL = {"pools": [{"name": "canary", "selector": {"a": "b"}, "mode": "repair"}]}


@pytest.mark.parametrize(
    ("images", "named"),
    [
        ({}, f"images.checks (gpugate-checks:{__version__}) or images.services (gpugate:{__version__})."),
        ({"services": IMAGES["services"]}, f"no registry has images.checks (gpugate-checks:{__version__})."),
    ],
)
def test_the_chart_from_the_source_is_refused_until_it_has_images(cluster, images, named):
    with pytest.raises(GpugateError, match="make release") as refusal:
        dry_install(cluster, {"images": images})

    assert named in str(refusal.value)


def test_images_that_are_on_the_nodes_already_may_keep_their_names(cluster):
    assert "is installed" in dry_install(cluster, {"images": {"pullPolicy": "Never"}})["info"]["notes"]


def test_with_no_cluster_to_ask_the_notes_say_that_it_cannot_run(cluster):
    notes = json.loads(cluster.helm("install", "gpugate", CHART, "--dry-run=client", "--output=json"))

    assert notes["info"]["notes"].startswith("gpugate cannot run: ")
    assert "is installed" not in notes["info"]["notes"]


@pytest.mark.parametrize(
    ("values", "opted_in", "off", "step"),
    [
        ({}, False, ["No namespace", "Nobody would", "moves no running job", "repairs no node"], OPT_IN),
        ({}, True, ["Nobody would", "moves no running job", "repairs no node"], "notifications.receivers"),
        (RECEIVER, True, ["moves no running job", "repairs no node"], "mode: drain"),
        (RECEIVER | {"mode": "observe"}, True, ["only reports", "moves no", "repairs no"], "mode: block"),
        (RECEIVER | POOL | {"tests": {"boot": False}}, True, ["gets no test"], "tests.boot"),
        (RECEIVER | POOL | {"runner": {"enabled": False}}, True, ["gets no test"], "runner.enabled"),
        (RECEIVER | POOL, True, [], ""),
        (RECEIVER | {"mode": "repair"}, True, [], ""),
    ],
)
def test_the_notes_say_what_is_off_and_the_next_step_as_doctor_does(
    cluster, stage, values, opted_in, off, step
):
    stage.namespace(opted_in=opted_in)
    settings = parse_settings(json.dumps(values), source="values")
    summary = summarize(settings, opted_in=opted_in, has_alert_rules=False)
    expected = ["On:", *(f"  {sentence}." for sentence in summary.on)]
    if off:
        expected += [
            "Still off:",
            *(f"  {sentence}." for sentence in summary.off),
            f"Next step: {summary.next_step}",
        ]

    notes = dry_install(cluster, values)["info"]["notes"]

    assert notes.strip().splitlines()[2:] == expected
    assert all(words in sentence for words, sentence in zip(off, summary.off, strict=True))
    assert step in summary.next_step
    assert ("but only in some pools" in notes) == ("pools" in values)
