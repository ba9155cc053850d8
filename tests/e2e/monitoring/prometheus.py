"""A real Prometheus in the sandbox's network, set up from the chart's monitors as the operator would."""

import json
import re
import sys

from gpugate.kube.client import namespaced
from sandbox.paths import run_dir
from sandbox.shell import free_port, run
from tests.unit.monitoring.programs import of_kind, program

_ASK = """
import json, sys, urllib.parse, urllib.request
opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
def ask(query):
    with opener.open(sys.argv[1], urllib.parse.urlencode({"query": query}).encode(), 30) as answer:
        return json.load(answer)["data"]["result"]
print(json.dumps([ask(query) for query in json.load(sys.stdin)]))
"""


def _snake_case(rules):
    return [{re.sub("([A-Z])", r"_\1", key).lower(): value for key, value in rule.items()} for rule in rules]


def _meta(name):
    return "__meta_kubernetes_" + re.sub(r"\W", "_", name)


def _keep(name, value):
    return {"action": "keep", "source_labels": [_meta(name)], "regex": value}


def _discovered(pod):
    """What Kubernetes discovery, which Debian's build leaves out, yields: a target for every port."""
    for container in pod["spec"]["containers"] if "podIP" in pod["status"] else ():
        for port in container.get("ports", []):
            facts = {
                "namespace": pod["metadata"]["namespace"],
                "pod_name": pod["metadata"]["name"],
                "pod_node_name": pod["spec"]["nodeName"],
                "pod_container_name": container["name"],
                "pod_container_port_name": port.get("name", ""),
                **{f"pod_label_{key}": value for key, value in pod["metadata"].get("labels", {}).items()},
            }
            yield {
                "targets": [f"{pod['status']['podIP']}:{port['containerPort']}"],
                "labels": {_meta(name): value for name, value in facts.items()},
            }


def _scrape_config(monitor, api):
    namespace, spec = monitor["metadata"]["namespace"], monitor["spec"]
    (endpoint,) = spec["podMetricsEndpoints"]
    pods = api.items(namespaced(namespace, "pods"))
    copied = {"namespace": "namespace", "pod": "pod_name", "container": "pod_container_name"}
    return {
        "job_name": f"podMonitor/{namespace}/{monitor['metadata']['name']}/0",
        "scrape_interval": endpoint["interval"],
        "scrape_timeout": endpoint["scrapeTimeout"],
        "static_configs": [target for pod in pods for target in _discovered(pod)],
        "relabel_configs": [
            *(_keep(f"pod_label_{key}", value) for key, value in spec["selector"]["matchLabels"].items()),
            _keep("pod_container_port_name", endpoint["port"]),
            *({"source_labels": [_meta(name)], "target_label": label} for label, name in copied.items()),
            *_snake_case(endpoint["relabelings"]),
        ],
    }


class Prometheus:
    def __init__(self, cluster, objects):
        folder = run_dir() / f"prometheus-{(port := free_port())}"
        folder.mkdir()
        (folder / "rules.json").write_text(
            json.dumps(of_kind(objects, "PrometheusRule")["gpugate-alerts"]["spec"])
        )
        monitors = of_kind(objects, "PodMonitor").values()
        config = {
            "global": {"evaluation_interval": "1s"},
            "rule_files": ["rules.json"],
            "scrape_configs": [_scrape_config(monitor, cluster.api) for monitor in monitors],
        }
        (folder / "config.json").write_text(json.dumps(config))
        self._inside, self._address = cluster.network.inside, f"127.0.0.1:{port}"
        flags = [
            f"--config.file={folder / 'config.json'}",
            f"--storage.tsdb.path={folder / 'data'}",
            f"--web.listen-address={self._address}",
        ]
        self.process = cluster.processes.spawn(folder.name, [*self._inside, program("prometheus"), *flags])
        self.process.wait_until(lambda: "Server is ready" in self.process.log())

    def ask(self, *queries):
        """For each query, its samples as (labels, value)."""
        url = f"http://{self._address}/api/v1/query"
        answers = run(*self._inside, sys.executable, "-I", "-c", _ASK, url, stdin=json.dumps(queries))
        return [
            [(sample["metric"], float(sample["value"][1])) for sample in one] for one in json.loads(answers)
        ]

    def values(self, *queries):
        """The one value of each query; None for any other number of samples."""
        return [samples[0][1] if len(samples) == 1 else None for samples in self.ask(*queries)]
