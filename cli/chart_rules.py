"""The rules for values that only the chart acts on. They need its files, so no service applies them."""

import re

from gpugate.config.spelling import NameRule
from sandbox.paths import CHART


def chart_rules() -> tuple[NameRule, ...]:
    alerts = tuple(re.findall(r"- alert: (\w+)", (CHART / "files/alerts.yaml").read_text()))
    return (NameRule(("metrics.alerts.disabled",), 'there is no alert "{name}"; there are {known}', alerts),)
