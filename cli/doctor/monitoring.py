"""Judges whether Prometheus is set up to scrape gpugate, and whether it has the metrics."""

import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

import urllib3

from cli.doctor.result import Result, failed, ok, skipped, warning
from cli.views.terminal import counted
from gpugate.api.record import Json
from gpugate.config.metrics import MetricsSettings
from gpugate.config.root import Settings
from gpugate.config.services import NetworkPolicy
from gpugate.kube.informer import key_of
from gpugate.kube.selectors import selects
from gpugate.util.errors import GpugateError, InputError

JOBS = tuple(f"gpugate-{component}" for component in ("webhook", "agent", "controller"))
_TIMEOUT = 10.0  # seconds


class Scraped(NamedTuple):
    """What Prometheus knows of gpugate."""

    up: dict[str, float]  # the number of targets that are up, by job
    down: dict[str, float]  # the number of targets that are down, by job
    gpus: float | None  # the sum of gpugate_fleet_gpus; None if Prometheus lacks that metric


def judge_monitors(monitors: Collection[str] | None, settings: MetricsSettings) -> Result:
    """Judges whether each service has its PodMonitor.

    `monitors` names the PodMonitors in gpugate's namespace, and is None if the cluster lacks their CRD.
    """
    if settings.monitors is False:
        return skipped("metrics.monitors is false")
    if monitors is None:
        message = "the cluster has no Prometheus Operator, so gpugate may not be scraped"
        fix = (
            "install it and run `helm upgrade`; or scrape the pods' port 9400, and set metrics.monitors=false"
        )
        if settings.monitors is True:
            return failed(message, fix=fix)
        return warning(message, fix=fix)
    if missing := [job for job in JOBS if job not in monitors]:
        return failed(
            f"there is no PodMonitor {', '.join(missing)}",
            fix="run `helm upgrade`; where the chart is rendered without the cluster, "
            "set metrics.monitors=true",
        )
    return ok("each service has its PodMonitor")


def judge_selectors(
    servers: list[Json], labels: Mapping[str, str], settings: Settings, namespace: str
) -> Result | None:
    """Returns a warning if no Prometheus would scrape gpugate, or None.

    `servers` are the cluster's Prometheus objects, and `labels` are those of gpugate's monitors and rules.
    `namespace` is gpugate's, whose pods the default NetworkPolicy always admits.
    """
    fields = ["podMonitorSelector"]
    if settings.metrics.alerts.enabled:
        fields.append("ruleSelector")
    selecting = [
        server for server in servers if all(selects(server["spec"].get(field), labels) for field in fields)
    ]
    if servers and not selecting:
        selectors = [
            f"{key_of(server)}: {field} is {json.dumps(server['spec'].get(field))}"
            for server in servers
            for field in fields
        ]
        return warning(
            "no Prometheus selects gpugate's monitors and alerts",
            selectors,
            fix="set metrics.labels to match",
        )
    namespaces = [server["metadata"]["namespace"] for server in selecting]
    if (
        namespaces
        and namespace not in namespaces
        and _default_policy_blocks(settings.network_policy, namespaces)
    ):
        message = f"the NetworkPolicy may keep out the Prometheus in the namespace {namespaces[0]}"
        return warning(message, fix="add that namespace to networkPolicy.metricsFrom")
    return None


def _default_policy_blocks(policy: NetworkPolicy, namespaces: list[str]) -> bool:
    """Says whether `networkPolicy.metricsFrom` is at its default and admits none of these namespaces."""
    if not policy.enabled or policy.metrics_from != NetworkPolicy().metrics_from:
        return False
    return not any(
        selects(peer.get("namespaceSelector"), {"kubernetes.io/metadata.name": namespace})
        for peer in policy.metrics_from
        for namespace in namespaces
    )


def judge_scrapes(scraped: Scraped, *, agents: int, gpus: int) -> Result:
    """Compares Prometheus' latest samples with what the cluster holds."""
    if unknown := [job for job in JOBS if job not in scraped.up and job not in scraped.down]:
        return failed(
            f"Prometheus has no target in the job {', '.join(unknown)}",
            fix="set metrics.labels to match its podMonitorSelector (kube-prometheus-stack: release=NAME), "
            "and make sure that its podMonitorNamespaceSelector includes gpugate's namespace",
        )
    how_to_reach = "see the error on Prometheus' Targets page; a NetworkPolicy must let it reach port 9400"
    if scraped.down:
        details = [f"{job}: {count:g} down" for job, count in scraped.down.items()]
        return failed(
            f"{counted(sum(scraped.down.values()), 'target')} cannot be scraped", details, fix=how_to_reach
        )
    if (found := scraped.up["gpugate-agent"]) < agents:
        return failed(f"Prometheus scrapes {found:g} of {counted(agents, 'agent')}", fix=how_to_reach)
    if scraped.gpus != gpus:
        has = "no count of the GPUs" if scraped.gpus is None else counted(scraped.gpus, "GPU")
        return failed(
            f"Prometheus has {has}, and the cluster has {gpus:,}",
            fix="if nodes have just come or gone, try again; "
            "otherwise make sure that the leading controller is scraped once, "
            "that no relabelling drops gpugate_fleet_gpus, and that this Prometheus has only this cluster",
        )
    return ok(
        f"Prometheus scrapes {counted(sum(scraped.up.values()), 'target')} and counts {counted(gpus, 'GPU')}"
    )


class Prometheus:
    """A client for the few queries that `gpugate doctor --prometheus` makes."""

    def __init__(self, address: str, token: str = "") -> None:
        try:
            url = urllib3.util.parse_url(address if "://" in address else f"http://{address}")
        except ValueError:
            url = urllib3.util.Url()
        if url.scheme not in ("http", "https") or not url.host:
            raise InputError("--prometheus takes an address such as http://localhost:9090")
        if not (token.isascii() and token.isprintable()):
            raise InputError("the token for Prometheus must be one line of ASCII")
        self._headers = (
            {"Authorization": f"Bearer {token}"} if token else urllib3.make_headers(basic_auth=url.auth)
        )
        # The URL is kept without its password, because errors quote it.
        self._url = url._replace(auth=None, query=None, fragment=None).url.rstrip("/")

    def read(self) -> Scraped:
        ours = 'up{job=~"' + "|".join(JOBS) + '"}'
        up, down = (self._query(f"count by (job) ({ours} == {value})") for value in (1, 0))
        return Scraped(up, down, self._query("sum(gpugate_fleet_gpus)").get(""))

    def _query(self, query: str) -> dict[str, float]:
        """Runs an instant query, and returns the value for each job. A sum over all jobs has an empty key."""
        try:
            response = urllib3.request(
                "GET",
                f"{self._url}/api/v1/query",
                fields={"query": query},
                headers=self._headers,
                retries=False,
                redirect=False,
                timeout=_TIMEOUT,
            )
        except urllib3.exceptions.HTTPError as error:
            raise GpugateError(f"no answer from {self._url}: {error}") from error
        try:
            samples = json.loads(response.data)["data"]["result"]
            return {sample["metric"].get("job", ""): float(sample["value"][1]) for sample in samples}
        except (ValueError, LookupError, TypeError) as error:
            raise GpugateError(
                f"{self._url} answers a query with HTTP {response.status} and no result"
            ) from error
