"""What dcgmi prints, in the layout of its major version.

State: gpu.N.dcgm_error (an error id), dcgm.error (one tied to no GPU), dcgm.skip (all, or hardware),
gpu.N.dcgm_health with any suffix (`Failure` or `Warning`, the system and the text, parted by `|`), and
dcgm.health (the same for the whole node).
"""

import json
from collections.abc import Iterable, Mapping

from gpugate.api.record import Json

State = Mapping[str, str]
Version = tuple[int, ...]

# By level: the category, and the test's name in DCGM 4 and in DCGM 3.
_TESTS = (
    (1, "Deployment", "software", "Page Retirement/Row Remap"),
    (2, "Hardware", "memory", "GPU Memory"),
    (2, "Integration", "pcie", "PCIe"),
    (3, "Stress", "targeted_stress", "Targeted Stress"),
    (4, "Hardware", "memtest", "Memtest"),
)
# By error id: the test that finds it, its severity and category, and its text.
_ERRORS = {
    15: ("software", 2, 12, "Detected a fatal error on an NVSwitch"),
    29: ("software", 5, 8, "Persistence mode for GPU {} is disabled."),
    30: ("pcie", 4, 13, "Bandwidth of GPU {} in direction host to device is below the minimum"),
    56: ("memory", 4, 8, "Couldn't allocate at least 90.0% of GPU memory on GPU {}"),
    58: (
        "memory",
        2,
        10,
        "A memory mismatch was detected on GPU {}, but no error was reported by CUDA or NVML.",
    ),
    65: ("software", 4, 8, "API call cudaMemcpy failed for GPU {}: 'uncorrectable ECC error encountered'"),
    101: ("software", 4, 5, "Detected XID 119 for GPU {}"),
    80: ("software", 6, 10, "GPU {} had uncorrectable memory errors and row remapping failed."),
}
_XIDS = dict.fromkeys((48, 74, 79, 95, 119, 120, 140), "Failure") | dict.fromkeys((31, 43, 94), "Warning")
_CONSULT = "Please consult the documentation for details of this XID."
_PIECE = 54
_SEVERITY_ISOLATE = 2
_WARNINGS = (29,)  # DCGM 3 writes these as `Fail`, yet exits 0
_PASSING = (56,)  # the test reports these, and keeps the status `Pass`
_RULE = "+--------+" + "-" * 70 + "+"


def of_gpu(state: State, gpu: int, key: str) -> str:
    """Returns a GPU's value of a key in the machine's state, or else the default of all GPUs."""
    return state.get(f"gpu.{gpu}.{key}", state.get(f"gpu.{key}", ""))


def dcgm_ids(state: State) -> dict[int, int]:
    """Returns the machine's index for each DCGM id. They differ, so that code which confuses them fails."""
    count = int(state["gpus"])
    return {number: (number + 1) % count for number in range(count)}


def discovery(state: State) -> str:
    """Returns the output of `dcgmi discovery`."""

    def row(first: object, second: str) -> str:
        return f"| {first!s:<7}| {second:<69}|"

    lines = [f"{state['gpus']} GPUs found (Active).", _RULE, row("GPU ID", "Device Information"), _RULE]
    for number, gpu in dcgm_ids(state).items():
        lines += [
            row(number, f"Name: {of_gpu(state, gpu, 'name')}"),
            row("", f"PCI Bus ID: 00000000:{int(of_gpu(state, gpu, 'bus')):02X}:00.0"),
            row("", f"Device UUID: {of_gpu(state, gpu, 'uuid')}"),
            _RULE,
        ]
    return "\n".join([*lines, "2 NvSwitches found.", "| Switch ID |", "| 0         |", "| 1         |"])


def _document(client: Version, body: Json) -> str:
    root = "DCGM Diagnostic" if client >= (4,) else "DCGM GPU Diagnostic"
    return json.dumps({root: body}, indent="\t", separators=(",", " : "), sort_keys=True)


def runtime_error(client: Version, status: int, reason: str) -> str:
    text = f"Error: Unable to complete diagnostic. Return: ({status}) : {reason}\n"
    return _document(client, {"runtime_error": text, "version": ".".join(map(str, client))})


def _warnings(error: str, test: str, number: int | None, key: str = "warning") -> list[Json]:
    if not error or _ERRORS[int(error)][0] != test:
        return []
    _, severity, category, text = _ERRORS[int(error)]
    return [
        {
            "error_id": int(error),
            "error_severity": severity,
            "error_category": category,
            key: text.format(number),
        }
    ]


def _entry(passed: str, warnings: list[Json], **identity: object) -> Json:
    failed = any(warning["error_id"] not in _PASSING for warning in warnings)
    entry = {**identity, "status": "Fail" if failed else passed}
    return {**entry, "warnings": warnings} if warnings else entry


def _test_v4(state: State, test: str, passed: str, errors: Mapping[int, str]) -> Json:
    found = {number: _warnings(error, test, number) for number, error in errors.items()}
    every = [warning for warnings in found.values() for warning in warnings]
    return {
        "results": [
            _entry(passed, found[n], entity_group="GPU", entity_group_id=1, entity_id=n) for n in found
        ],
        "test_summary": _entry(passed, every + _warnings(state.get("dcgm.error", ""), test, None)),
    }


def _test_v3(test: str, passed: str, errors: Mapping[int, str]) -> Json:
    if test != "software":
        results: list[Json | None] = [None] * (max(errors) + 1)
        for number, error in errors.items():
            results[number] = _entry(passed, _warnings(error, test, number), gpu_id=str(number))
        return {"results": results}
    found = {n: some[0] for n, error in errors.items() if (some := _warnings(error, test, n, "warnings"))}
    return {"results": [_entry(passed, list(found.values()), **({"gpu_id": max(found)} if found else {}))]}


def _is_skipped(state: State, first_level: int) -> bool:
    skipped = state.get("dcgm.skip")
    return skipped == "all" or (skipped == "hardware" and first_level > 1)


def _exit_status(client: Version, errors: list[int]) -> int:
    counted = [error for error in errors if client >= (4,) or error not in _WARNINGS]
    if any(_ERRORS[error][1] == _SEVERITY_ISOLATE for error in counted):
        return -51
    return -30 if counted else 0


def diag(state: State, client: Version, level: int, gpus: list[int]) -> tuple[int, str]:
    """Returns the exit status and the JSON of `dcgmi diag`."""
    errors = {
        number: of_gpu(state, gpu, "dcgm_error") for number, gpu in dcgm_ids(state).items() if gpu in gpus
    }
    categories: dict[str, list[Json]] = {}
    found = []
    for first_level, category, test, old_name in _TESTS:
        if first_level > level:
            continue
        passed = "Skip" if _is_skipped(state, first_level) else "Pass"
        if client >= (4,):
            entry = {"name": test, **_test_v4(state, test, passed, errors)}
        else:
            entry = {"name": old_name, **_test_v3(test, passed, errors)}
        categories.setdefault(category, []).append(entry)
        found += [
            int(error)
            for error in (*errors.values(), state.get("dcgm.error", ""))
            if _warnings(error, test, 0)
        ]
    body = {"test_categories": [{"category": name, "tests": tests} for name, tests in categories.items()]}
    return _exit_status(client, found), _document(client, body)


def _pieces(text: str) -> list[str]:
    """Cuts a text as dcgmi does: at the last space, full stop, comma or slash that fits, which it drops."""
    pieces = []
    while len(text) > _PIECE:
        cut = max(text.rfind(mark, 1, _PIECE + 1) for mark in " .,/")
        pieces.append(text[: cut if cut > 0 else _PIECE])
        text = text[cut + 1 if cut > 0 else _PIECE :]
    return [*pieces, text]


def _worst(values: Iterable[str]) -> str:
    return max(values, key=("Healthy", "Warning", "Failure").index, default="Healthy")


def _entity(incidents: list[str]) -> Json:
    """Returns the health of one entity. A system's incidents become one entry with their worst value."""
    systems: dict[str, list[tuple[str, str]]] = {}
    for value, system, text in (incident.split("|") for incident in incidents):
        systems.setdefault(system, []).append((value, text))
    errors = {
        system: {
            "value": _worst(value for value, _ in found),
            "overflow": _pieces(", ".join(text for _, text in found)),
        }
        for system, found in systems.items()
    }
    return {
        "value": _worst(str(error["value"]) for error in errors.values()),
        "children": {"Errors": {"children": errors}},
    }


def health(state: State, xids: Iterable[tuple[int, int]] = ()) -> str:
    """Returns the JSON of `dcgmi health`. `xids` has the Xids that the engine has seen, by GPU index."""
    groups: dict[str, Json] = {}
    for number, gpu in dcgm_ids(state).items():
        prefix = f"gpu.{gpu}.dcgm_health"
        incidents = [text.format(number) for key, text in sorted(state.items()) if key.startswith(prefix)]
        incidents += [
            f"{_XIDS[xid]}|Internal error|Detected XID {xid} for GPU {number} {_CONSULT}"
            for index, xid in sorted(xids)
            if index == gpu and xid in _XIDS
        ]
        if incidents:
            groups.setdefault("GPU", {})[str(number)] = _entity(incidents)
    if incident := state.get("dcgm.health"):
        groups["None"] = {"0": _entity([incident])}
    overall = _worst(entity["value"] for group in groups.values() for entity in group.values())
    body = {kind: {"children": group} for kind, group in groups.items()} | {
        "Overall Health": {"value": overall}
    }
    return json.dumps({"body": body, "header": ["Health Monitor Report"]}, indent="\t")
