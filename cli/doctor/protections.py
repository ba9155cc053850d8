"""Lists the protections that are on and off in an installation, and the most useful one to turn on next.

`gpugate doctor` prints this summary. The chart's NOTES.txt prints the same summary, from a copy of
`PROTECTIONS` that `make generate` writes.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Literal

from cli.doctor.result import Summary
from cli.views.terminal import some
from gpugate.api import names
from gpugate.api.names import Mode
from gpugate.config.root import Settings

OPT_IN = f"kubectl label namespace NAME {names.PREFLIGHT_LABEL}={names.PREFLIGHT_ENABLED}"


@dataclass(frozen=True)
class Protection:
    """One thing that gpugate can do for a fleet.

    A protection is on for a node whose mode is at least `mode`, if the fact that `needs` names is true.
    `summarize` defines those facts.

    `on` and `off` are the sentences to print in each case, and an empty sentence prints nothing. `step` says
    how to turn the protection on.
    """

    on: str
    off: str = ""
    step: str = ""
    needs: Literal[
        "always", "bootTest", "optedIn", "receivers", "alertRules", "told", "mark", "deleteNode"
    ] = "always"
    mode: Mode = Mode.OBSERVE

    @property
    def stops_in_a_pause(self) -> bool:
        """Whether a pause stops this protection. A paused node gets no incident, so nobody is told of one."""
        return self.mode is not Mode.OBSERVE or self.needs in ("bootTest", "receivers", "alertRules")

    def describe_on(self, *, in_all_pools: bool, exempt: Sequence[str]) -> str:
        """Returns the sentence `on`, with the pools and nodes to which it does not apply."""
        text = self.on if in_all_pools else f"{self.on}, but only in some pools"
        if exempt and self.stops_in_a_pause:
            return f"{text} (except the paused or opted-out {some(exempt)})"
        return text


def _set_mode(mode: Mode) -> str:
    return f"set `mode: {mode}` in your values, for one pool first; see docs/roll-out.md"


# In the order in which a site should turn them on.
PROTECTIONS = (
    Protection("An agent watches each GPU node, and a pod is told when its hardware fails"),
    Protection(
        "GPU pods are checked before they start, in the namespaces that have opted in",
        "No namespace has opted in, so no pod is checked before it starts",
        OPT_IN,
        needs="optedIn",
    ),
    Protection("A fault is sent to your receivers", needs="receivers"),
    Protection("A fault raises an alert in Prometheus", needs="alertRules"),
    Protection(
        "",
        "Nobody would be told of a fault: there is no receiver, and the chart has created no alert rules",
        "add a receiver to notifications.receivers in your values; see docs/paging.md",
        needs="told",
    ),
    Protection(
        "A node's free GPUs get a quick test when it appears, and after a reboot or a driver change",
        "A node gets no test when it appears or reboots",
        "set tests.boot and runner.enabled to true in your values",
        needs="bootTest",
    ),
    Protection(
        "A faulty node takes no new work",
        "The mode only reports, so a faulty node still takes new work",
        _set_mode(Mode.BLOCK),
        mode=Mode.BLOCK,
    ),
    Protection(
        "Running jobs are moved off a faulty GPU",
        "The mode moves no running job off a faulty GPU",
        _set_mode(Mode.DRAIN),
        mode=Mode.DRAIN,
    ),
    Protection(
        "A faulty node is reset or rebooted",
        "The mode repairs no node, so a permanent fault waits for a person",
        _set_mode(Mode.REPAIR),
        mode=Mode.REPAIR,
    ),
    Protection(
        "Where a repair step has `mark`, a faulty node is handed to its platform",
        needs="mark",
        mode=Mode.REPAIR,
    ),
    Protection(
        "Where a repair step has `deleteNode`, a faulty Node is deleted and its machine is terminated",
        needs="deleteNode",
        mode=Mode.REPAIR,
    ),
)
_PAUSE = Protection(
    "",
    "The fleet is paused, so a node in service that gets a fault pages nobody, "
    "and no hold, test, drain or repair begins for that fault",
    "gpugate resume",
)


def summarize(
    settings: Settings,
    *,
    opted_in: bool,
    has_alert_rules: bool,
    modes_in_use: Set[Mode] = frozenset(),
    paused: bool = False,
    exempt: Sequence[str] = (),
) -> Summary:
    """Sorts the protections into those that are on and those that are off.

    `modes_in_use` holds the modes of the existing nodes, and is empty if they are not known. These modes
    override the ones in the settings, because a pool that has no node protects nothing. `exempt` names the
    nodes that are paused or have opted out.
    """
    facts = {
        "always": True,
        "bootTest": settings.tests.boot and settings.runner.enabled,
        "optedIn": opted_in,
        "receivers": bool(settings.notifications.receivers),
        "alertRules": has_alert_rules,
        "mark": any(step.mark for step in settings.repair_steps),
        "deleteNode": any(step.delete_node for step in settings.repair_steps),
        "told": bool(settings.notifications.receivers) or has_alert_rules,
    }
    modes = modes_in_use or settings.modes
    on, off = [], [_PAUSE] if paused else []
    for protection in PROTECTIONS:
        allowed = {mode for mode in modes if mode.allows(protection.mode)}
        if not (allowed and facts[protection.needs]):
            if protection.off:
                off.append(protection)
        elif protection.on and not (paused and protection.stops_in_a_pause):
            on.append(protection.describe_on(in_all_pools=allowed == modes, exempt=exempt))
    return Summary(
        on=tuple(on), off=tuple(protection.off for protection in off), next_step=off[0].step if off else ""
    )
