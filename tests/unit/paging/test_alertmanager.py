"""The controller's metrics, the chart's rules and the example's routes, in Prometheus and Alertmanager.

Both run on loopback, and with each of their waits cut to about a sixtieth.
"""

import json
import subprocess
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import yaml
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from monitor.controller.capacity_metrics import CapacityMetrics
from monitor.controller.metrics import Metrics
from sandbox.paths import PROJECT
from sandbox.shell import free_port, wait_for
from tests.unit.controller.model import GPUS, MINUTE
from tests.unit.monitoring.programs import OPERATOR, alertmanager, of_kind, program, render
from tests.unit.paging.fleet import SERIALS, Fleet

SCRAPES_A_SECOND = 5
VALUES = {
    "clusterName": "eu-1",
    "metrics": {"alerts": {"runbookUrl": "/wiki/gpu", "disabled": ["GpugateNotScraped", "GpugateNoGpus"]}},
}


class _Page(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.send_header("Content-Type", CONTENT_TYPE_PLAIN_0_0_4)
        self.end_headers()
        self.wfile.write(self.server.page)
        self.server.scrapes += 1

    def log_message(self, *arguments):
        pass


class Target(HTTPServer):
    page, scrapes = b"", 0

    def show(self, page, seconds=0):
        """Serves a page of metrics, and returns once Prometheus has scraped it for so long."""
        self.page, enough = page, self.scrapes + seconds * SCRAPES_A_SECOND
        wait_for("Prometheus to scrape", lambda: self.scrapes >= enough)


@contextmanager
def running(log, *command):
    with log.open("w") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            yield
        finally:
            process.kill()
            print(log.read_text()[-2000:])


def routes(receiver_url):
    config = yaml.safe_load((PROJECT / "examples/alertmanager/alertmanager.yaml").read_text())
    config["route"]["routes"][0] |= {"group_wait": "500ms", "group_interval": "1s"}
    config["receivers"] = [
        {
            "name": name,
            "webhook_configs": [webhook | {"url": f"{receiver_url}/{name}"} for webhook in webhooks],
        }
        for name, webhooks in (
            (receiver["name"], receiver["webhook_configs"]) for receiver in config["receivers"]
        )
    ]
    return config


def rules():
    spec = of_kind(render(VALUES, *OPERATOR), "PrometheusRule")["gpugate-alerts"]["spec"]
    for rule in spec["groups"][0]["rules"]:
        rule["for"] = rule.get("for", "0m").replace("m", "s")
    return spec


@pytest.fixture
def target(server, tmp_path):
    """Whatever it shows ends up as Alertmanager's posts to `server`."""
    address, interval = f"127.0.0.1:{free_port()}", f"{1000 // SCRAPES_A_SECOND}ms"
    with ExitStack() as stack:
        target = stack.enter_context(Target(("127.0.0.1", 0), _Page))
        threading.Thread(target=target.serve_forever, args=[0.01], daemon=True).start()
        stack.callback(target.shutdown)
        scraped = [{"targets": [f"127.0.0.1:{target.server_port}"]}]
        prometheus = {
            "global": {"evaluation_interval": interval, "scrape_interval": interval},
            "rule_files": ["rules.json"],
            "scrape_configs": [{"job_name": "controller", "static_configs": scraped}],
            "alerting": {"alertmanagers": [{"static_configs": [{"targets": [address]}]}]},
        }
        for name, content in {"routes": routes(server.url), "rules": rules(), "scrapes": prometheus}.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        commands = {
            "alertmanager": [
                *alertmanager(),
                f"--config.file={tmp_path / 'routes.json'}",
                f"--storage.path={tmp_path / 'alerts'}",
                f"--web.listen-address={address}",
                "--cluster.listen-address=",
            ],
            "prometheus": [
                program("prometheus"),
                f"--config.file={tmp_path / 'scrapes.json'}",
                f"--storage.tsdb.path={tmp_path / 'series'}",
                f"--web.listen-address=127.0.0.1:{free_port()}",
                "--rules.alert.resend-delay=10s",
            ],
        }
        for name, command in commands.items():
            stack.enter_context(running(tmp_path / f"{name}.log", *command))
        yield target


class Scraped(Fleet):
    def __init__(self, **values):
        super().__init__(**values)
        cache, registry = self.controller.cache, self.controller.registry
        metrics = Metrics(self.settings, registry)
        metrics.leader.set(1)
        metrics.report_on(self.planner, cache)
        CapacityMetrics(cache, registry, lambda: True)
        for name in self.views:
            self.controller.put(cache.nodes, {"metadata": {"name": name}, "spec": {}, "status": {}})

    def page(self):
        self.wait(MINUTE)
        return generate_latest(self.controller.registry)


def test_one_fault_gives_one_page_and_one_resolution_and_so_does_a_shared_one(server, target):
    fleet, many = Scraped(budgets={"held": 4}), [f"n{index}" for index in range(3, 9)]

    def told(receiver, name):
        bodies = server.bodies(f"/{receiver}")
        return [body for body in bodies if name in ("", body["groupLabels"]["alertname"])]

    fleet.hold("n1")
    fleet.fail("n0", "reset", code="Xid119", gpu=GPUS[2])
    fleet.tell_pod("n0", "train")
    for name in many:
        fleet.heat(name)
    incident = fleet.spec().incident.id
    assert b'gpugate_node_state{node="n0",state="NeedsHuman"}' in fleet.page()
    target.show(fleet.page(), seconds=4)
    wait_for("the pages", lambda: len(told("on-call", "")) >= 2)

    # An operator's test fails, and then the leader is away. By now the warnings are due too.
    fleet.recover("n0")
    fleet.request("n0", "verify")
    target.show(fleet.page(), seconds=3)
    fleet.answer("n0", "unhealthy")
    target.show(b"", seconds=2)
    target.show(fleet.page(), seconds=2)
    assert [body["status"] for body in told("on-call", "")] == ["firing"] * 2

    for name in ("n0", *many):
        fleet.recover(name)
    fleet.release("n0")
    target.show(fleet.page(), seconds=2)
    wait_for("the resolutions", lambda: len(told("on-call", "")) >= 4)

    own, shared = told("on-call", "GpugateNodeNeedsHuman"), told("on-call", "GpugateCorrelatedFault")
    assert [body["status"] for body in (*own, *shared)] == ["firing", "resolved"] * 2
    assert (len(told("on-call", "")), told("tickets", "")) == (4, [])
    [alert] = own[0]["alerts"]
    assert alert["labels"] == {
        "alertname": "GpugateNodeNeedsHuman",
        "severity": "critical",
        "cluster": "eu-1",
        "node": "n0",
        "incident": incident,
        "fault": "Xid119",
        "serial": SERIALS[2],
    }
    assert alert["annotations"]["workloads"] == "team/job/train"
    assert alert["annotations"]["runbook_url"] == "/wiki/gpu#gpugatenodeneedshuman"
    assert "It is on 6 nodes" in shared[0]["commonAnnotations"]["description"]
