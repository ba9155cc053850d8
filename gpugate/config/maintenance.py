"""The values under `maintenance`, and the built-in signals by which clouds announce it on a Node."""

from typing import Literal

from gpugate.config.base import Duration, Section, setting


class Signal(Section):
    """A label, annotation, taint or condition that announces maintenance of its Node."""

    kind: Literal["label", "annotation", "taint", "condition"] = setting(
        ..., "Whether the signal is a label, an annotation, a taint or a condition of the Node."
    )
    key: str = setting(
        ...,
        "The key of the label, annotation or taint, or the type of a condition that is `True`.",
        min_length=1,
    )
    contains: list[str] = setting(
        [],
        "The signal counts only if its value or message contains one of these words. If this is empty, any "
        "value counts.",
    )
    when: Literal["stated", "soon", "underWay"] = setting(
        "stated",
        "When the maintenance begins. With `stated`, the signal's value gives the time. With `soon`, it "
        "begins now unless the value gives a time. With `underWay`, the work has already begun.",
    )


_GKE, _AWS, _OCI = "cloud.google.com", "aws-node-termination-handler", "oci.oraclecloud.com/host.maintenance"
SIGNALS = (
    Signal(kind="label", key=f"{_GKE}/scheduled-maintenance-time"),
    Signal(kind="label", key=f"{_GKE}/active-node-maintenance", contains=["ONGOING"], when="underWay"),
    Signal(kind="taint", key=f"{_GKE}/impending-node-termination", when="underWay"),
    # A Freeze only pauses the machine for some seconds.
    Signal(
        kind="condition",
        key="VMEventScheduled",
        contains=["Reboot", "Redeploy", "Preempt", "Terminate"],
        when="soon",
    ),
    Signal(kind="label", key=f"{_OCI}.state", contains=["SCHEDULED"]),
    Signal(kind="label", key=f"{_OCI}.state", contains=["IN_PROGRESS"], when="underWay"),
    # The handler sets these when it begins to drain the node.
    Signal(kind="taint", key=f"{_AWS}/scheduled-maintenance", when="soon"),
    Signal(kind="taint", key=f"{_AWS}/spot-itn", when="underWay"),
    Signal(kind="taint", key=f"{_AWS}/asg-lifecycle-termination", when="underWay"),
    Signal(kind="taint", key="medik8s.io/drain", when="underWay"),
)


class MaintenanceSettings(Section):
    """The values under `maintenance`."""

    enabled: bool = setting(
        False, "Act on the maintenance windows that a cloud provider announces on the Node."
    )
    hold_ahead: Duration = setting(
        7200.0, "How long before a maintenance window the node stops taking new work."
    )
    drain_ahead: Duration = setting(
        1800.0, "How long before a maintenance window the node is drained, if the mode allows drains."
    )
    signals: list[Signal] = setting(
        [],
        "More labels, annotations, taints or conditions that announce maintenance, in addition to the "
        "built-in ones. Each has a `kind` and a `key`, and may have `contains` and `when`.",
    )
