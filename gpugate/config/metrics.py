"""Settings of the monitors, the alerts and the dashboard. Only the chart acts on them."""

from typing import Annotated, Literal

from pydantic import Field

from gpugate.config.base import Duration, Section, setting

# Prometheus forgets a series after five minutes, which must leave room for a lost scrape.
ScrapeTime = Annotated[Duration, Field(ge=1, le=120)]


class Alerts(Section):
    enabled: bool = setting(True, "Create the alert rules along with the monitors.")
    disabled: list[str] = setting([], "Names of alerts to leave out.")
    labels: dict[str, str] = setting({}, "Further labels on every alert, for routing.")
    runbook_url: str = setting(
        "", "Where your copy of the runbook is; alerts and notifications then link into it."
    )


class Dashboard(Section):
    enabled: bool = setting(True, "Create a ConfigMap that holds the dashboard.")
    labels: dict[str, str] = setting({"grafana_dashboard": "1"}, "Its labels, which Grafana's sidecar seeks.")
    annotations: dict[str, str] = setting({}, "Its annotations, such as the one that names a folder.")


class MetricsSettings(Section):
    monitors: Literal["auto"] | bool = setting(
        "auto", "Create PodMonitors: `true`, `false`, or `auto` for whenever the cluster has their CRD."
    )
    labels: dict[str, str] = setting(
        {}, "Labels by which your Prometheus selects monitors and rules, such as `release: prometheus`."
    )
    interval: ScrapeTime = setting(30.0, "Time between scrapes, from 1s to 2m.")
    scrape_timeout: ScrapeTime = setting(10.0, "Deadline of a scrape, from 1s up to the interval.")
    alerts: Alerts = setting(Alerts, "The alert rules.")
    dashboard: Dashboard = setting(Dashboard, "The Grafana dashboard.")
