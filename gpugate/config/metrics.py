"""The values under `metrics`: the monitors, the alerts and the dashboard. Only the chart acts on them."""

from typing import Annotated, Literal

from pydantic import Field

from gpugate.config.base import Duration, Section, setting

# Prometheus forgets a series after five minutes. The longest interval leaves room for one lost scrape.
ScrapeTime = Annotated[Duration, Field(ge=1, le=120)]


class Alerts(Section):
    """The values under `metrics.alerts`."""

    enabled: bool = setting(True, "Create the alert rules along with the monitors.")
    disabled: list[str] = setting([], "The names of the alerts to leave out.")
    labels: dict[str, str] = setting({}, "Extra labels on every alert, for routing in Alertmanager.")
    runbook_url: str = setting(
        "", "The URL of your copy of the runbook. Alerts and notifications then link to its sections."
    )


class Dashboard(Section):
    """The values under `metrics.dashboard`."""

    enabled: bool = setting(True, "Create a ConfigMap that holds the dashboard.")
    labels: dict[str, str] = setting(
        {"grafana_dashboard": "1"}, "The labels of the ConfigMap, by which Grafana's sidecar finds it."
    )
    annotations: dict[str, str] = setting(
        {}, "The annotations of the ConfigMap, such as the one that names a Grafana folder."
    )


class MetricsSettings(Section):
    """The values under `metrics`."""

    monitors: Literal["auto"] | bool = setting(
        "auto",
        "Whether to create PodMonitors: `true`, `false` or `auto`. `auto` creates them if the cluster has "
        "their CRD.",
    )
    labels: dict[str, str] = setting(
        {}, "The labels by which your Prometheus selects monitors and rules, such as `release: prometheus`."
    )
    interval: ScrapeTime = setting(30.0, "The time between two scrapes, from 1s to 2m.")
    scrape_timeout: ScrapeTime = setting(10.0, "How long a scrape may take, from 1s up to `interval`.")
    alerts: Alerts = setting(Alerts, "The alert rules for Prometheus.")
    dashboard: Dashboard = setting(Dashboard, "The dashboard for Grafana.")
