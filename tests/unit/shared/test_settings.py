import pytest
import yaml

from gpugate.api.names import Mode
from gpugate.config.base import format_duration, parse_duration
from gpugate.config.loading import parse_settings
from gpugate.config.root import Settings
from gpugate.util.errors import InputError
from sandbox.paths import CHART
from tools.generated.settings import COMMON


def test_the_charts_values_are_the_defaults():
    assert parse_settings((CHART / "values.yaml").read_text(), source="values.yaml") == Settings()


def keys_in(mapping, prefix=""):
    """Yields every dotted key of a YAML mapping in the file's order, with its repeats."""
    for key, value in mapping.value:
        yield prefix + key.value
        if isinstance(value, yaml.MappingNode):
            yield from keys_in(value, f"{prefix}{key.value}.")


def test_the_charts_values_start_with_the_common_settings_and_have_each_key_once():
    text = (CHART / "values.yaml").read_text()
    keys = list(keys_in(yaml.compose(text)))
    header = text.partition("\n\n")[0]

    assert len(keys) == len(set(keys))
    assert [key for key in keys if key in COMMON] == list(COMMON)
    assert keys[0] == "mode"
    assert all(f" {key} " in header for key in COMMON)


@pytest.mark.parametrize("text", ["", "# nothing\n", "images:\n", "{}"])
def test_an_empty_file_or_key_means_the_defaults(text):
    assert parse_settings(text, source="f") == Settings()


def test_a_partial_file_keeps_the_other_defaults():
    settings = parse_settings("mode: drain\nchecks: {dcgmDiag: {level: 3}}", source="f")

    assert (settings.mode, settings.checks.dcgm_diag.level) == (Mode.DRAIN, 3)
    assert settings.checks.nccl_loopback == Settings().checks.nccl_loopback


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("checks: {dcgmDiag: {levle: 2}}", "checks.dcgmDiag.levle: unknown key"),
        ("log_level: info", "log_level: unknown key"),
        ("checks: {dcgmDiag: {level: 9}}", "checks.dcgmDiag.level"),
        ("mode: destroy", "'observe', 'block', 'drain' or 'repair'"),
        ("drain: {evictAfter: -1}", "not negative"),
        ("controller: {leaseDuration: 1ms}", "controller.leaseDuration"),
        ("- a list", "top level"),
        ("mode: [", "not valid YAML"),
    ],
)
def test_a_wrong_setting_is_named(text, named):
    with pytest.raises(InputError, match=r"mine\.yaml") as error:
        parse_settings(text, source="mine.yaml")

    assert named in str(error.value)


@pytest.mark.parametrize(("text", "seconds"), [("1h30m", 5400), ("250ms", 0.25), ("90", 90), ("2d", 172800)])
def test_a_duration_survives_reading_and_writing(text, seconds):
    assert parse_duration(text) == seconds
    assert parse_duration(format_duration(seconds)) == seconds


@pytest.mark.parametrize("text", ["", "5 minutes", "-1s", "m"])
def test_other_text_is_no_duration(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)
