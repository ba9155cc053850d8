"""`gpugate validate`, by hand and as the chart's hook."""

import json
import re
import resource
import subprocess
import sys

import pytest
import yaml
from click.testing import CliRunner

from cli.main import main
from gpugate.hardware.codes import FAULT_CODES
from sandbox.paths import CHART, PROJECT
from tests.unit.monitoring.programs import of_kind, render, run_validation_hook

RULE = {"name": "Mine", "pattern": "^x", "condition": "GpuXidFault", "remedy": "reset"}
CHECK = {"name": "mine", "container": {"image": "x"}}
MARK = {"key": "example.com/repair", "value": "now"}
POOL = {"name": "a", "selector": {"a": "b"}}


def validate(text):
    text = json.dumps(text) if isinstance(text, dict) else text
    result = CliRunner().invoke(main, ["validate", "--values", "-"], input=text, catch_exceptions=False)
    return result.exit_code, [line.strip() for line in result.stderr.splitlines()[1:]] or result.output


def at(path, value):
    for key in reversed(path.split(".")):
        value = {key: value}
    return value


def custom(**container):
    return at("injection.custom", [CHECK | {"container": {"image": "x", **container}}])


# The schema accepts all of these, so only `gpugate validate` can refuse them.
WRONG_VALUES = [
    (at("injection.mandatory", ["nccl-lopback"]), "did you mean nccl-loopback?"),
    ({"injection": {"custom": [CHECK], "namespaces": {"a": {"mandatory": ["min"]}}}}, "mean mine?"),
    (at("repair.never", ["GpuMemoryFalt"]), "did you mean GpuMemoryFault?"),
    (at("injection.custom", [CHECK | {"name": "compute"}]), "compute"),
    (at("injection.custom", [CHECK | {"name": "nccl-peers"}]), "nccl-peers"),
    (at("repair.never", ["xid79"]), "did you mean Xid79?"),
    (at("repair.never", ["GpuPreflightFault/BandwithLow"]), "is no condition"),
    (at("agent.kernelLog.rules", [RULE | {"pattern": "(?<pci>x)"}]), "not a regular expression"),
    (at("repair.never", ["Xid300"]), "Xid300 is no condition"),
    (at("repair.never", ["Other/Reason"]), "Other/Reason is no condition"),
    (at("repair.never", ["Mien"]) | at("agent.kernelLog.rules", [RULE]), "did you mean Mine?"),
    (at("quarantine.correlation.conditions", ["RDMAPortFault"]), "did you mean RdmaPortFault?"),
    (at("dcgm.healthSystems", {"termal": {"verdict": "healthy"}}), "did you mean thermal?"),
    (at("metrics.alerts.disabled", ["NodeHeld"]), "did you mean GpugateNodeHeld?"),
    (at("checks.nvml.timeout", "0s"), "greater than 0"),
    (at("injection.namespaces.a.checks.dcgmDiag.timeout", 0), "greater than 0"),
    (at("checks.nvml.timeout", "10s"), "3s longer than agent.power.debounce"),
    (at("injection.namespaces.a.checks.nvml.timeout", 12), "3s longer than agent.power.debounce"),
    (at("agent.thermal.debounce", "1m"), "3s longer than agent.thermal.debounce"),
    (at("controller.leaseDuration", "900ms"), "greater than 1"),
    (at("metrics.interval", "10m"), "less than or equal to 120"),
    (at("metrics.scrapeTimeout", "1m"), "must not be above"),
    (at("agent.heartbeat", "1h"), "must be longer than"),
    ({"pools": [POOL, POOL]}, "two pools"),
    (at("quarantine.conditions", [{"type": "GpuXidFault"}]), "own condition"),
    (at("repair.reboot.template.kind", "FooTemplate"), "a template needs"),
    (at("repair.powerCycle", {"mark": MARK, "job": {"command": ["x"]}}), "set only one of"),
    (
        {"pools": [POOL | at("repair.reboot", {"mark": MARK, "deleteNode": {"finalizer": "a/b"}})]},
        "only one",
    ),
    (at("repair.replace.mark", MARK | {"byFault": {"WrongAnser": "SDC"}}), "did you mean WrongAnswer?"),
    ({"pools": [POOL | at("repair.replace.timeout", "1s")]}, "greater than 1"),
    (at("repair.replace.mark", MARK | {"kind": "condition", "key": "Ready"}), "belongs to Kubernetes"),
    (at("repair.replace.mark", MARK | {"restingValue": "now"}), "would ask for nothing"),
    (at("repair.reboot.mark", MARK | {"restingValue": "a", "byFault": {"Xid79": "a"}}), "for nothing"),
    ({"pools": [POOL | at("repair.reset.mark", MARK | {"failureStatuses": ["No"]})]}, "a statusLabel"),
    (at("repair.never", ["zzz"]), "zzz is no condition"),
    (at("injection.custom", [CHECK, CHECK]), "two checks"),
    (custom(image=""), "needs an image"),
    (custom(resources={}), "remove resources"),
    (custom(env=["A=b"]), "env must be a list"),
    (custom(volumeMounts=[{"name": "v", "mountPath": "/v"}]), "the mount v"),
    (at("agent.kernelLog.rules", [RULE | {"pattern": "("}]), "not a regular expression"),
    (at("agent.kernelLog.rules", [RULE | {"pattern": r"\pL"}]), "not a regular expression"),
    (at("agent.kernelLog.rules", [RULE | {"pattern": "x*"}]), "every node"),
    (at("agent.kernelLog.rules", [RULE | {"condition": "GpuPreflightFault"}]), "belongs to"),
]


@pytest.mark.parametrize(("values", "said"), WRONG_VALUES)
def test_a_wrong_value_is_refused_with_its_cause(values, said):
    status, lines = validate(values)

    assert status == 2
    assert any(said in line for line in lines)


@pytest.mark.slow
@pytest.mark.parametrize(("values", "said"), WRONG_VALUES)
def test_the_chart_renders_with_a_wrong_value_so_that_its_hook_can_name_the_cause(values, said):
    result = run_validation_hook(values)

    problems = [line.strip() for line in result.stderr.splitlines()[1:]]
    assert said in result.stderr
    assert (result.exit_code, problems) == validate(values)


@pytest.mark.parametrize(
    "path",
    [*PROJECT.glob("examples/values/*"), *PROJECT.glob("examples/repair/*")],
    ids=lambda path: path.stem,
)
def test_the_hook_accepts_every_example(path):
    assert run_validation_hook(yaml.safe_load(path.read_text())).exit_code == 0


def test_a_sites_own_names_are_accepted_by_both():
    names = ["GpuXidFault", "Xid79", "Xid300", "RowRemapFailed", "DcgmMemoryMismatch", "RdmaBandwidthLow"]
    names += [
        "GpuXidFault/Xid79",
        "Mine",
        "a.example/Disk",
        "a.example/Disk/ReadOnly",
        "GpuPreflightFault/MyCode",
    ]
    rules = [RULE, RULE | {"name": "Ahead", "pattern": r"(?i)^nvidia (?P<pci>\S+)(?=:)"}]
    values = {
        "repair": {"never": names},
        "quarantine": {"conditions": [{"type": "a.example/Disk"}], "correlation": {"conditions": names}},
        "agent": {
            "kernelLog": {"rules": rules, "xids": {"300": "reset"}},
            "nodeSelector": {"nvidia.com/gpu.present": None},
        },
        "injection": {"custom": [CHECK], "mandatory": ["mine", "nvml"]},
        "dcgm": {"healthSystems": {"NVLINK system": {"verdict": "healthy"}}},
        "global": {"password": "secret"},
    }

    assert validate(values)[0] == 0
    assert run_validation_hook(values).exit_code == 0
    assert "secret\n" not in of_kind(render(values), "ConfigMap")["gpugate-settings"]["data"]["values.yaml"]


def test_the_charts_own_values_are_valid():
    assert validate((CHART / "values.yaml").read_text())[0] == 0


def test_every_wrong_value_is_named_at_once_with_the_nearest_right_one():
    values = """
        mode: repiar
        chekcs: {}
        pools: [{name: a, selector: {a: b}, budgets: {hold: 1}}]
        webhook: {replicas: "2"}
        repair: {never: [GpuLots, PortDwon]}
    """

    assert validate(values) == (
        2,
        [
            "mode: Input should be 'observe', 'block', 'drain' or 'repair'; did you mean repair?",
            "webhook.replicas: Input should be a valid integer",
            "pools.0.budgets.hold: unknown key; did you mean held?",
            "chekcs: unknown key; did you mean checks?",
            "repair.never: GpuLots is no condition, finding code or rule of yours; did you mean GpuLost?",
            "repair.never: PortDwon is no condition, finding code or rule of yours; did you mean PortDown?",
        ],
    )


def test_only_a_near_key_is_suggested_and_a_key_that_no_pool_can_have_is_explained():
    values = {"slurm": {}, "pools": [POOL | at("repair.takeUpTimeout", "1h")]} | at("repair.never", ["zzz"])

    assert sorted(validate(values)[1]) == [
        "pools.0.repair.takeUpTimeout: it cannot be set for a pool, but only as repair.takeUpTimeout",
        "repair.never: zzz is no condition, finding code or rule of yours",
        "slurm: unknown key",
    ]


def test_several_files_are_merged_as_in_helm(tmp_path):
    (first := tmp_path / "first").write_text("{mode: drain, chekcs: {}, budgets: {hold: 1}}")
    command = ["validate", f"--values={first}", "--values=-"]

    wrong = CliRunner().invoke(main, command, input="{chekcs: null, budgets: {held: 1}}")
    right = CliRunner().invoke(main, command, input="{chekcs: null, budgets: {hold: null}}")

    assert wrong.stderr.splitlines()[1:] == ["  budgets.hold: unknown key; did you mean held?"]
    assert right.output == f"{first} with standard input is valid; the mode is drain\n"


def test_a_command_that_merges_no_values_refuses_a_second_file():
    result = CliRunner().invoke(main, ["explain", "kernel-log", "-", "--values=a", "--values=b"])

    assert (result.exit_code, "takes only one file" in result.stderr) == (2, True)


def test_every_reason_in_the_docs_is_a_code_that_the_values_may_name():
    rows = re.findall(r"^\| (`.*?) \|", (PROJECT / "docs/reference/faults.md").read_text(), re.MULTILINE)
    reasons = {reason for row in rows for reason in re.findall(r"`([A-Z]\w+)`", row)}

    assert len(reasons) > 30
    assert reasons <= set(FAULT_CODES)


@pytest.mark.parametrize(
    "text",
    ["global: {built: 2026-13-45}", "mode:\tdrain", "\ufeff# title\r\n\r\n---\r\nmode: drain\r\n---\r\n"],
)
def test_what_helm_reads_is_read(text):
    assert validate(text)[0] == 0


def bomb(first, repeat, levels):
    return f"a0: &a0 {first}\n" + "".join(f"a{n + 1}: &a{n + 1} {repeat(f'*a{n}')}\n" for n in range(levels))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (bomb("{a: 1}", lambda x: f"{{{', '.join(f'k{n}: {x}' for n in range(9))}}}", 10), "1000000 values"),
        (bomb("{a: 1}", lambda x: f"{{<<: [{', '.join([x] * 9)}]}}", 10), "1000000 values"),
        (bomb("x" * 40_000, lambda x: f"[{', '.join([x] * 9)}]", 5), "more than 32 MiB"),
        ("a: " + "[" * 900 + "]" * 900, "200 levels"),
        ("- " * 100_000, "200 levels"),
        ("mode: !!bool perhaps", "not valid YAML"),
        ("mode: drain".encode("utf-16-le"), "UTF-16"),
        (b"\x1f\x8b\x08\x00", "gzip"),
    ],
    ids=range(8),
)
@pytest.mark.parametrize("command", [["validate", "--values", "-"], ["inject", "-o", "json", "-"]])
def test_a_hostile_or_odd_file_gets_its_cause_under_a_cap_on_memory(command, text, cause):
    done = subprocess.run(
        [sys.executable, "-c", "from cli.main import main; main()", *command],
        input=text if isinstance(text, bytes) else text.encode(),
        capture_output=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (512 << 20, 512 << 20)),
    )

    assert (done.returncode, b"Traceback" in done.stderr) == (2, False)
    if command[0] == "validate" or cause != "not valid YAML":
        assert cause in done.stderr.decode()


def test_several_documents_are_merged_as_helm_merges_them():
    assert "the mode is repair" in validate("mode: drain\n---\nmode: repair\n---\nlogLevel: info")[1]
