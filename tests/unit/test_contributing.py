"""The examples in CONTRIBUTING.md run, and the files that it names exist."""

import json
import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Iterator
from types import SimpleNamespace

import pytest

from gpugate.api import causes
from gpugate.api.names import Condition
from gpugate.hardware.nvml import judges
from monitor.agent import monitor
from monitor.agent.watches import base as watches
from monitor.controller.node.causes import base as cause_kinds
from sandbox.hardware.machine import Machine
from sandbox.paths import PROJECT
from sandbox.shell import run
from tests.unit.agent.rig import Rig

PAGE = (PROJECT / "CONTRIBUTING.md").read_text()
# Registers the code in argv[1] as a built-in check, runs it, and prints the result.
RUN_NEW_CHECK = """
import sys, types
from pathlib import Path
from gpugate.api.checks import BUILT_IN, BuiltIn
from gpugate.hardware.nvml import judges
from preflight import execute, gpus

module = sys.modules["preflight.pcie_width"] = types.ModuleType("pcie_width")
vars(module).update(vars(judges) | vars(gpus))
exec(sys.argv[1], vars(module))
BUILT_IN["pcie-width"] = BuiltIn("pcie-width", loads_gpu=False, enabled=False)
print(execute.run_check("pcie-width", Path(), {}).result)
"""


def example(heading):
    """Returns the Python code in the section with this heading."""
    section = PAGE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return "\n".join(map(textwrap.dedent, re.findall(r"```python\n(.*?) *```", section, re.DOTALL)))


def defined_by(heading, *modules):
    scope = {name: value for module in modules for name, value in vars(module).items()}
    scope |= {"__name__": __name__, "Iterator": Iterator}
    exec(example(heading), scope)
    return SimpleNamespace(**scope)


def test_every_file_and_folder_that_contributors_are_sent_to_exists():
    tracked = [f"/{path}" for path in run("git", "-C", PROJECT, "ls-files").splitlines()]
    named = re.findall(r"`(\w[\w/]*(?:/|\.py))`", PAGE)
    made_at_run_time = {"logs/"}
    assert len(named) > 40
    assert {name for name in named if not any(f"/{name}" in path for path in tracked)} == made_at_run_time


def test_the_example_of_a_watch_raises_and_clears_its_fault(tmp_path, monkeypatch, request):
    watch = defined_by("Add a watch", judges, watches).PowerDrawWatch
    monkeypatch.setattr(monitor, "WATCHES", (*monitor.WATCHES, watch))
    rig = Rig(Machine.create(tmp_path / "node", gpus=2), {})
    request.addfinalizer(rig.stop)

    rig.machine.set({"gpu.1.power_milliwatts": 1_200_000})
    assert rig.wait(30).codes() == []
    assert rig.wait(30).codes() == ["PowerDrawHigh"]
    assert rig.status(Condition.POWER) == "True"
    rig.machine.set({"gpu.1.power_milliwatts": 300_000})
    assert rig.wait(301).codes() == []


@pytest.mark.parametrize(
    ("state", "verdict"),
    [({}, "healthy"), ({"gpu.1.pcie_width": 4}, "unhealthy"), ({"gpu.pcie_width": 4}, "inconclusive")],
)
def test_the_example_of_a_check_blames_a_narrow_link_only_beside_a_wide_one(tmp_path, state, verdict):
    machine = Machine.create(tmp_path / "node", gpus=2)
    machine.set(state)
    command = [sys.executable, "-c", RUN_NEW_CHECK, example("Add a check")]
    output = subprocess.check_output(command, cwd=PROJECT, env=os.environ | machine.environment([0, 1]))
    assert json.loads(output.splitlines()[-1])["verdict"] == verdict


def test_the_example_of_a_kind_of_cause_runs():
    kind = defined_by("Add a kind of cause", causes, cause_kinds).CoolantLeaks()
    facts = SimpleNamespace(node=SimpleNamespace(labels={"example.com/leak": "true"}))
    (cause,) = kind.observe(facts)
    assert [kind.policy(cause, facts, present=present).active for present in (True, False)] == [True, False]
