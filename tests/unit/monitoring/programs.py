"""Debian's Prometheus and Alertmanager, and the chart as Helm renders it with no cluster."""

import contextlib
import fcntl
import json
import os
import shutil
import tempfile
from functools import cache
from pathlib import Path

import yaml
from click.testing import CliRunner

from cli.main import main
from sandbox.paths import CHART, cache_dir
from sandbox.programs import tool
from sandbox.shell import run

OPERATOR = [f"--api-versions=monitoring.coreos.com/v1/{kind}" for kind in ("PodMonitor", "PrometheusRule")]
# By program, the packages that may have it. From Debian 13 on, promtool is a package of its own.
PACKAGES = {
    "prometheus": ["prometheus"],
    "promtool": ["prometheus", "promtool"],
    "prometheus-alertmanager": ["prometheus-alertmanager"],
}


@cache
def program(name):
    """Returns one of `PACKAGES`. A package is only unpacked: installing it would start a service."""
    target = cache_dir() / "prometheus" / name
    target.parent.mkdir(exist_ok=True)
    with (target.parent / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for package in PACKAGES[name]:
            if not target.exists():
                _unpack(package, target.parent)
    return target


def _unpack(package, folder):
    script = """
        cd "$1"
        apt-get download "$2" || { apt-get update; apt-get download "$2"; }
        dpkg-deb --extract ./*.deb .
    """
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        run("sh", "-c", script, "sh", scratch, package)
        if (shared := Path(scratch, "usr/share/prometheus/alertmanager")).exists():
            shutil.copytree(
                shared,
                folder / "share/prometheus/alertmanager",
                ignore=shutil.ignore_patterns("ui"),
                dirs_exist_ok=True,
            )
        for binary in Path(scratch, "usr/bin").iterdir():
            binary.replace(folder / binary.name)


def alertmanager():
    """Returns its command. Debian's build reads its templates from /usr/share, so it gets one of its own."""
    binary = program("prometheus-alertmanager")
    script = 'mount --bind "$1" /usr/share && shift && exec "$@"'
    return [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        "sh",
        binary.parent / "share",
        binary,
    ]


def check_metrics(page):
    """Has promtool check a page of metrics.

    It prefers seconds to hours. One released name has hours, and sites' queries depend on it, so that one
    counter is checked under the name that promtool would give it.
    """
    page = page.replace("gpugate_interrupted_gpu_hours_", "gpugate_interrupted_gpu_seconds_")
    run(program("promtool"), "check", "metrics", stdin=page)


def render(values=None, *flags):
    command = [tool("helm"), "template", "gpugate", CHART, "--namespace=gpugate", "--values=-", *flags]
    text = run(*command, stdin=json.dumps(values or {}), env={**os.environ, "KUBECONFIG": os.devnull})
    return [obj for obj in yaml.load_all(text, yaml.CSafeLoader) if obj]


def of_kind(objects, kind):
    return {obj["metadata"]["name"]: obj for obj in objects if obj["kind"] == kind}


def run_validation_hook(values):
    """Renders the chart, and runs the hook's command on the hook's own file, as a kubelet would."""
    objects = render(values, "--show-only=templates/validate-values-pod.yaml")
    [pod] = of_kind(objects, "Pod").values()
    [container], [volume] = pod["spec"]["containers"], pod["spec"]["volumes"]
    assert container["workingDir"] == container["volumeMounts"][0]["mountPath"]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        for name, text in of_kind(objects, "ConfigMap")[volume["configMap"]["name"]]["data"].items():
            Path(name).write_text(text)
        return CliRunner().invoke(main, container["command"][1:], catch_exceptions=False)


def dashboard_in(objects):
    return json.loads(of_kind(objects, "ConfigMap")["gpugate-dashboard"]["data"]["gpugate.json"])


def queries(dashboard, **variables):
    """Every query by its panel's title, with the variables filled in as Grafana would."""
    found = {}
    for panel in dashboard["panels"]:
        for target in panel.get("targets", []):
            query = target["expr"]
            for name, value in variables.items():
                query = query.replace(f"${name}", value)
            found.setdefault(panel["title"], []).append(query)
    return found
