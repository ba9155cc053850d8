"""Plays a folder that `gpugate selftest --save` wrote through today's readers and judges."""

import ctypes
import json
from types import SimpleNamespace

import pynvml

from gpugate.config.root import Settings
from gpugate.hardware.dcgm.health import judge_saved_health
from gpugate.hardware.dcgm.judge import judge_diagnosis
from gpugate.hardware.dcgm.output import read_diagnosis
from gpugate.hardware.kernel_log.saved import judge_saved_log
from gpugate.hardware.nccl.judge import judge_measurement
from gpugate.hardware.nccl.measurement import Measurement
from gpugate.hardware.nccl.min_bandwidth import built_in_minimum
from gpugate.hardware.nccl.topology import usable_nvlinks
from gpugate.hardware.nvml.reader import Reader
from gpugate.hardware.rdma.judge import judge_copy
from gpugate.hardware.rdma.reader import read_ports


def _revived(value):
    if isinstance(value, list):
        return [_revived(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() == {"gpu"}:
        return ctypes.cast(value["gpu"] + 1, pynvml.c_nvmlDevice_t)
    if value.keys() == {"ullVal"}:
        return pynvml.c_nvmlValue_t(ullVal=value["ullVal"])
    return SimpleNamespace(**{name: _revived(item) for name, item in value.items()})


def _as_field(value):
    if isinstance(value, list):
        return tuple(value)
    return value.encode("ascii", "replace") if isinstance(value, str) else value


def _key(argument):
    if isinstance(argument, pynvml.c_nvmlDevice_t):
        return {"gpu": ctypes.cast(argument, ctypes.c_void_p).value - 1}
    return type(argument._obj).__name__ if hasattr(argument, "_obj") else argument


def replay_nvml(folder, monkeypatch):
    """Returns the snapshot that today's reader makes of the recorded answers. Any other call is an error."""
    calls = [json.loads(line) for line in (folder / "nvml.jsonl").read_text().splitlines()]
    answers = {json.dumps([call["call"], call["arguments"]]): call for call in calls}

    def answering(name):
        def call(*arguments):
            entry = answers[json.dumps([name, list(map(_key, arguments))])]
            if "error" in entry:
                raise pynvml.NVMLError(entry["error"])
            for target in (argument._obj for argument in arguments if hasattr(argument, "_obj")):
                for field, value in entry["filled"].items():
                    setattr(target, field, _as_field(value))
            return _revived(entry["answer"])

        return call

    for name in list(vars(pynvml)):
        if name.startswith(("nvmlDevice", "nvmlSystem", "nvmlEventSet", "nvmlInit")):
            monkeypatch.setattr(pynvml, name, answering(name))
    return Reader(listen=True).read(detailed=True, topology=True)


def replay_others(folder, gpus):
    """Returns the findings for each of the other readings that the folder holds."""
    settings = Settings()

    def nccl(text):
        measurement = Measurement(**json.loads(text.splitlines()[0]))
        floor = built_in_minimum([gpu.name for gpu in gpus], measurement.size, usable_nvlinks(gpus))
        return judge_measurement(measurement, floor)

    judges = {
        "kernel-log.txt": lambda text: judge_saved_log(text, settings.agent.kernel_log),
        "dcgmi-health.txt": lambda text: judge_saved_health(text, settings.dcgm, {}),
        "dcgmi-diag.txt": lambda text: judge_diagnosis(read_diagnosis(text), settings.dcgm, {}),
        "nccl.jsonl": nccl,
    }
    texts = {name: (folder / name).read_text() for name in judges if (folder / name).exists()}
    findings = {name: judges[name](text) for name, text in texts.items() if text}
    if ports := read_ports(folder / "infiniband"):
        findings["infiniband"] = judge_copy(ports, settings.agent.rdma)
    return findings
