"""Lists the values that must name something that exists, such as a fault's code or an alert.

The rules are here, and not in `gpugate.config`, because the names come from higher layers.
"""

from cli.alert_names import ALERT_NAMES
from gpugate.api.causes import Unresponsive
from gpugate.api.names import Condition
from gpugate.config.spelling import MANDATORY_CHECKS, NameRule, NameSource
from gpugate.hardware.codes import FAULT_CODES
from gpugate.hardware.dcgm.policy import HEALTH_SYSTEMS, OTHER_HEALTH_SYSTEMS

_FOREIGN_CONDITIONS = NameSource("quarantine.conditions.*.type")

# Every command and service applies these when it reads a values file.
NAME_RULES = (
    MANDATORY_CHECKS,
    NameRule(
        paths=(
            "repair.never",
            "quarantine.correlation.conditions",
            "repair.*.mark.byFault",
            "pools.*.repair.*.mark.byFault",
        ),
        message="{name} is no condition, finding code or rule of yours",
        built_in=(*map(str, Condition), *FAULT_CODES, Unresponsive().code),
        site_defined=(
            _FOREIGN_CONDITIONS,
            NameSource("agent.kernelLog.rules.*.name"),
            NameSource("agent.kernelLog.xids", template="Xid{name}"),
        ),
        conditions_with_any_reason=(
            _FOREIGN_CONDITIONS,
            # A custom check chooses its own codes, which become reasons of this one condition.
            NameSource("injection.custom.*.name", template=Condition.PREFLIGHT.value),
        ),
    ),
    NameRule(
        paths=("dcgm.healthSystems", "injection.namespaces.*.dcgm.healthSystems"),
        message="DCGM has no system {name}; it has {known}",
        built_in=(*HEALTH_SYSTEMS, *OTHER_HEALTH_SYSTEMS),
        optional_suffix=" system",
    ),
)

# Only the chart acts on these values, so only `gpugate validate` refuses them.
CHART_RULES = (
    NameRule(
        paths=("metrics.alerts.disabled",),
        message='there is no alert "{name}"; there are {known}',
        built_in=ALERT_NAMES,
    ),
)
