"""Reads the cluster for each of `gpugate doctor`'s checks, and passes the objects to a `judge_*` function.

The only writes to the cluster are dry runs and one short-lived pod.
"""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property

from certs.keeper import CONFIGURATION, CONFIGURATIONS
from cli.doctor import admission, crds, monitoring, neighbours, nodes
from cli.doctor.platforms import judge_platforms
from cli.doctor.protections import summarize
from cli.doctor.real_check import run_real_check
from cli.doctor.resources import judge_resource_names
from cli.doctor.result import REAL_CHECK, Diagnosis, Outcome, Result, Summary, failed, skipped
from cli.doctor.services import judge_controller, judge_images, judge_versions
from cli.views import fleet
from cli.views.installation import FORBIDDEN, chart_version, controller_term, if_allowed, installed_settings
from gpugate.api import names
from gpugate.api.operator_action import OperatorAction
from gpugate.api.record import Json
from gpugate.kube.client import NAMESPACES, NODES, Api, ApiError, namespaced
from gpugate.kube.election import Term
from gpugate.kube.informer import key_of
from gpugate.kube.pods import is_ready
from gpugate.util.errors import GpugateError
from monitor.controller.capacity import SLICE_QUERY, dra_root
from monitor.controller.pauses import fleet_state

_MAX_NAMESPACES_TRIED = 20
_ADMISSION_TIMEOUT = 40.0  # seconds; longer than any webhook may take


class Examination:
    """One run of `gpugate doctor`. Objects that several checks need are read from the cluster only once."""

    def __init__(
        self, api: Api, namespace: str, prometheus: monitoring.Prometheus | None, *, read_only: bool
    ) -> None:
        self._api, self._namespace, self._prometheus = api, namespace, prometheus
        self._read_only = read_only
        self._settings = installed_settings(api, namespace)

    def run(self) -> Diagnosis:
        """Runs every check. The names of the checks are keys in the JSON, so they never change."""
        checks: dict[str, Callable[[], Result]] = {
            "images": lambda: judge_images(self._own_pods, self._namespace),
            "crds": lambda: crds.judge_crds(self._api.find(crds.DISCOVERY), self._api.find(crds.OPENAPI)),
            "injection": self._injection,
            "certificate": self._certificate,
            "controller": self._controller,
            "agents": self._agents,
            "runners": self._runners,
            "versions": self._versions,
            "restarts": lambda: admission.judge_restarts(self._settings),
            "watches": lambda: nodes.judge_watches(self._fleet),
            "gpus": lambda: nodes.judge_gpus(self._fleet),
            "resourceNames": self._resource_names,
            "baselines": lambda: nodes.judge_baselines(self._fleet),
            REAL_CHECK: self._real_check,
            "dcgm": lambda: nodes.judge_dcgm(self._fleet, self._settings),
            "tolerations": self._tolerations,
            "autoscaler": self._autoscaler,
            "remediation": self._remediation,
            "platform": lambda: judge_platforms(self._api.items(NODES), self._settings),
            "dra": self._dra,
            "monitors": self._monitors,
            "scraping": self._scraping,
        }
        results = {name: _run_check(check) for name, check in checks.items()}
        failures = [result for result in results.values() if result.outcome is Outcome.FAILED]
        summary = self._summary(results["monitors"])
        if failures:
            summary = summary.replace(next_step=failures[0].fix)
        return Diagnosis(ok=not failures, checks=results, summary=summary)

    def _summary(self, monitors: Result) -> Summary:
        """Says which protections are on, and which are still off."""
        try:
            opted_in = bool(self._opted_in)
            paused = bool(self._pause)
            modes = {self._settings.mode_of(member.node.pool) for member in self._fleet}
        except ApiError:  # one of the checks has reported this error
            return Summary()
        has_rules = self._settings.metrics.alerts.enabled and monitors.outcome is Outcome.OK
        exempt = [
            member.node.name for member in self._fleet if member.record.pause or not member.node.managed
        ]
        return summarize(
            self._settings,
            opted_in=opted_in,
            has_alert_rules=has_rules,
            modes_in_use=modes,
            paused=paused,
            exempt=exempt,
        )

    @cached_property
    def _pause(self) -> OperatorAction | None:
        return fleet_state(self._api, self._namespace).pause

    @cached_property
    def _own_pods(self) -> list[Json]:
        query = {"labelSelector": "app.kubernetes.io/name=gpugate"}
        return list(self._api.items(namespaced(self._namespace, "pods"), query))

    @cached_property
    def _fleet(self) -> list[fleet.FleetNode]:
        return fleet.read_once(self._api, fleet.sources(self._api, self._settings, usage=False))

    @cached_property
    def _daemon_sets(self) -> list[Json]:
        return list(self._api.items("/apis/apps/v1/daemonsets"))

    @cached_property
    def _opted_in(self) -> list[str]:
        """The active namespaces whose GPU pods get checks."""
        listed = self._api.items(
            NAMESPACES, {"labelSelector": f"{names.PREFLIGHT_LABEL}={names.PREFLIGHT_ENABLED}"}
        )
        active = (found["metadata"]["name"] for found in listed if found["status"]["phase"] == "Active")
        return [name for name in active if name not in ("kube-system", self._namespace)]

    def _real_check(self) -> Result:
        if self._read_only:
            return skipped("--read-only creates no pod")
        if self._nodes_with_ready_pod("agent") is None:
            return skipped("gpugate's agent does not run as a DaemonSet here")
        fleet_in_use = fleet.read_once(self._api, fleet.sources(self._api, self._settings, usage=True))
        return run_real_check(self._api, self._settings, fleet_in_use, self._opted_in)

    def _injection(self) -> Result:
        opted_in = self._opted_in
        tried = opted_in[:_MAX_NAMESPACES_TRIED]
        # In parallel, because each call waits for its time-out if the webhook is down.
        with ThreadPoolExecutor(_MAX_NAMESPACES_TRIED) as threads:
            answers = dict(zip(tried, threads.map(self._dry_run, tried), strict=True))
        return admission.judge_injection(answers, len(opted_in), self._settings, self._namespace)

    def _dry_run(self, namespace: str) -> Json | str:
        """Creates a GPU pod as a dry run. Returns it as it would be stored, or why it was refused."""
        pod = admission.probe_pod(self._settings)
        try:
            return self._api.create(
                namespaced(namespace, "pods"), pod, {"dryRun": "All"}, timeout=_ADMISSION_TIMEOUT
            )
        except ApiError as error:
            return str(error).removeprefix(f"POST {namespaced(namespace, 'pods')}: ")

    def _certificate(self) -> Result:
        tls = self._settings.webhook.tls
        configuration = self._api.find(f"{CONFIGURATIONS}/{CONFIGURATION}")
        secret = if_allowed(
            lambda: self._api.find(namespaced(self._namespace, "secrets", tls.secret_name)) or {}
        )
        return admission.judge_certificate(configuration, secret, tls, self._namespace, time.time())

    def _controller(self) -> Result:
        term = self._renewed_term()
        pause = self._pause if term else None
        return judge_controller(term, pause, self._settings, self._namespace)

    def _renewed_term(self) -> Term | None:
        """Waits for the leader to renew its Lease, and returns what the Lease then says.

        Returns None if no renewal comes in time. Watching for a change works even if this machine's clock and
        the controller's disagree, which comparing the renewal's time would not.
        """
        first = controller_term(self._api, self._namespace)
        deadline = time.monotonic() + (self._settings.controller.lease_duration if first.holder else 0)
        while time.monotonic() < deadline:
            time.sleep(0.2)
            term = controller_term(self._api, self._namespace)
            if term.seconds and term != first:  # `seconds` is 0 if the leader has resigned
                return term
        return None

    def _nodes_with_ready_pod(self, component: str) -> set[str] | None:
        """Returns the nodes that have a ready pod of a component, or None if it has no DaemonSet."""
        if all(
            key_of(daemon_set) != f"{self._namespace}/gpugate-{component}" for daemon_set in self._daemon_sets
        ):
            return None
        return {
            pod["spec"].get("nodeName")
            for pod in self._own_pods
            if pod["metadata"]["labels"].get("app.kubernetes.io/component") == component and is_ready(pod)
        }

    def _agents(self) -> Result:
        running = self._nodes_with_ready_pod("agent")
        return nodes.judge_agents(self._fleet, running, self._settings, self._namespace, self._api.now())

    def _runners(self) -> Result:
        if not self._settings.runner.enabled:
            return skipped("runner.enabled is false, so checks run in the pod")
        if self._nodes_with_ready_pod("agent") is None:
            return skipped("gpugate's agent does not run as a DaemonSet here")
        return nodes.judge_runners(self._fleet, self._nodes_with_ready_pod("runner") or (), self._namespace)

    def _versions(self) -> Result:
        chart, leader = chart_version(self._api, self._namespace), controller_term(self._api, self._namespace)
        return judge_versions(chart, leader, self._fleet, runner_enabled=self._settings.runner.enabled)

    def _resource_names(self) -> Result:
        root = dra_root(self._api)
        device_classes = self._api.items(f"{root}/deviceclasses") if root else ()
        return judge_resource_names(self._api.items(NODES), device_classes, self._settings.resource_names)

    def _tolerations(self) -> Result:
        in_use = [
            key
            for key in names.UNVERIFIED_TAINTS
            if any(member.node.has_taint(key) for member in self._fleet)
        ]
        key = in_use[0] if in_use else names.UNVERIFIED_TAINT
        return neighbours.judge_tolerations(self._daemon_sets, unverified_in_use=bool(in_use), unverified=key)

    def _autoscaler(self) -> Result:
        status = self._api.find(namespaced("kube-system", "configmaps", "cluster-autoscaler-status"))
        return neighbours.judge_autoscaler(
            self._api.items("/apis/apps/v1/deployments"),
            reports_status=status is not None,
            fleet=self._fleet,
            settings=self._settings,
            cordons=bool(neighbours.without_toleration(self._daemon_sets, names.UNHEALTHY_TAINT)),
        )

    def _remediation(self) -> Result:
        sample_node = self._api.find(f"{NODES}/{self._fleet[0].node.name}") if self._fleet else None
        return neighbours.judge_remediation(self._daemon_sets, sample_node, self._fleet, self._settings)

    def _dra(self) -> Result:
        root = dra_root(self._api)
        slices = list(self._api.items(f"{root}/resourceslices", SLICE_QUERY)) if root else []
        return neighbours.judge_dra(
            self._api.get("/version"), self._api.items(f"{root}/deviceclasses"), slices
        )

    def _monitors(self) -> Result:
        listed = self._api.find(namespaced(self._namespace, "podmonitors", group="monitoring.coreos.com/v1"))
        monitors = {monitor["metadata"]["name"] for monitor in listed["items"]} if listed else None
        result = monitoring.judge_monitors(monitors, self._settings.metrics)
        if result.outcome is not Outcome.OK or listed is None:
            return result
        servers = if_allowed(lambda: self._api.find("/apis/monitoring.coreos.com/v1/prometheuses")) or {}
        own = next(monitor for monitor in listed["items"] if monitor["metadata"]["name"] in monitoring.JOBS)
        labels = own["metadata"].get("labels", {})
        return (
            monitoring.judge_selectors(servers.get("items", []), labels, self._settings, self._namespace)
            or result
        )

    def _scraping(self) -> Result:
        if self._prometheus is None:
            return skipped("give --prometheus URL to check that the metrics arrive")
        try:
            scraped = self._prometheus.read()
        except GpugateError as error:
            return failed(
                str(error),
                fix="give an address that this machine reaches, as with `kubectl port-forward`, "
                "and --prometheus-token-file if it needs one",
            )
        agents = sum(bool(member.record.heartbeat) for member in self._fleet)
        return monitoring.judge_scrapes(
            scraped, agents=agents, gpus=sum(member.capacity.gpus.total for member in self._fleet)
        )


def _run_check(check: Callable[[], Result]) -> Result:
    """Runs one check. An error from the API server fails the check, because nothing was proven."""
    try:
        return check()
    except ApiError as error:
        fixes = {
            FORBIDDEN: "bind the ClusterRole gpugate-viewer to yourself",
            404: "put the chart's CRD back: `kubectl apply -f charts/gpugate/crds`",
        }
        return failed(
            f"not proven: {error}", fix=fixes.get(error.status, "try again when the API server answers")
        )
