"""What `gpugate hold` refuses before it has created anything, and which holds a release would end."""

import pytest
from click.testing import CliRunner

from cli.holds.find import by_node, has_begun, unfinished
from cli.holds.times import read_period
from cli.main import main
from gpugate.api.maintenance import NodeProgress
from gpugate.api.record import to_datetime
from gpugate.util.errors import InputError
from monitor.controller.cache.snapshot import NodeMaintenance

NOW, HOUR = 1_800_000_000.0, 3600


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ([], "name the nodes to hold"),
        (["a"], "--reason is missing"),
        (["a", "--reason= "], "say why"),
        (["--list", "--drain"], "--list only shows holds"),
        (["--list", "--cancel=x"], "--list only shows holds"),
        (["a", "--cancel=x"], "--cancel takes only the name"),
        (["--follow=x", "--continue=x"], "--follow takes only the name"),
        (["--continue=x", "--max-unavailable=2"], "--continue takes only the name"),
        (["--list", "--dry-run"], "take no --dry-run"),
        (["a", "--reason=x", "--max-unavailable=0"], "not in the range"),
        (["a", "--reason=x", "-ojson"], "only for --list"),
        ([*(f"n{number}" for number in range(1001)), "--reason=x"], "at most 1,000 nodes"),
    ],
)
def test_flags_that_do_not_go_together_are_a_usage_error(arguments, words, tmp_path):
    result = CliRunner().invoke(main, ["hold", *arguments, f"--kubeconfig={tmp_path / 'none'}"])

    assert (result.exit_code, words in result.output) == (2, True), result.output


@pytest.mark.parametrize("command", ["hold", "release", "ack", "pause", "resume", "verify"])
@pytest.mark.parametrize(
    ("arguments", "words"),
    [(["a", "-lpool=a"], "but not both"), (["-l", ""], "-l is empty"), (["-l", " "], "-l is empty")],
)
def test_a_selector_that_cannot_be_meant_is_a_usage_error(command, arguments, words, tmp_path):
    result = CliRunner().invoke(main, [command, *arguments, f"--kubeconfig={tmp_path / 'none'}"])

    assert (result.exit_code, words in result.output) == (2, True), result.output


def test_a_time_is_a_date_with_its_zone_or_a_duration_from_now():
    assert read_period(None, None, NOW) == (None, None)
    assert read_period("+1h", "+1h30m", NOW) == (to_datetime(NOW + HOUR), to_datetime(NOW + 1.5 * HOUR))
    assert read_period(None, "2027-01-15T10:00+01:00", NOW) == (None, to_datetime(NOW + HOUR))


@pytest.mark.parametrize(
    ("at", "until", "words"),
    [
        ("2027-01-20 22:00", None, "cannot read --at"),
        (None, "+soon", "cannot read --until"),
        (None, "", "cannot read --until"),
        ("2020-01-05T22:00Z", None, "--at .* is in the past"),
        (None, "+0s", "--until .* is in the past"),
        ("+9000h", None, "more than a year away"),
        ("+3h", "+1h", "is not after --at"),
        ("+3h", "+3h", "is not after --at"),
    ],
)
def test_a_time_that_cannot_be_meant_is_refused(at, until, words):
    with pytest.raises(InputError, match=words):
        read_period(at, until, NOW)


def test_only_a_hold_or_a_window_that_has_begun_and_not_ended_is_in_effect():
    def entry(name, node="a", **fields):
        return NodeMaintenance(name, f"uid-{name}", node, **fields)

    found = unfinished(
        [
            entry("future", start=NOW + 1),
            entry("begun", start=NOW, end=NOW + 1),
            entry("manual"),
            entry("expired", end=NOW),
            entry("released", progress=NodeProgress(phase="Done")),
            entry("elsewhere", node="b"),
        ],
        "a",
        NOW,
    )

    assert [(hold.name, has_begun(hold, NOW)) for hold in found] == [
        ("manual", True),
        ("begun", True),
        ("future", False),
    ]


def test_a_maintenance_that_cannot_be_read_counts_as_a_hold_as_it_does_for_the_controller():
    [found] = by_node(
        {"metadata": {"name": "odd", "uid": "u"}, "spec": {"nodes": ["a"], "start": "x"}}
    ).values()

    assert (found.node, has_begun(found, NOW), "cannot be read" in found.note) == ("a", True, True)
