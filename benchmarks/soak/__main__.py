"""Pods churn and faults come and go on the full tier, while gpugate and the API server are killed."""

import json
import random
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click

from benchmarks.soak.witness import Span, Witness
from gpugate.core import names
from gpugate.core.errors import GpugateError
from gpugate.kube.client import NODES, namespaced
from sandbox.shell import console, run, wait_for
from sandbox.stage import Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import is_running, node_of, pod_spec

OUTPUT = Path("build/soak.json")
SERVICES = ("webhook", "controller", "agent")
PASSING = ("overheat", "power-brake", "port-down")  # they go by themselves
LASTING = ("xid-79", "xid-119", "ecc-uncorrected", "remap-pending", "nvlink-down")  # a repair cures them
HARMLESS = ("xid-13", "xid-unknown", "power-cap", "warm", "ecc-history", "pcie-idle", "nvlink-asleep")
# `Fail`, so that a pod that slips by while the webhook is down is not mistaken for one that was checked.
VALUES = {"mode": "repair", "webhook": {"failurePolicy": "Fail"}}
_TO_CATCH, _TO_HEAL = 90, 150
_COUNTED = ("faults_caught", "faults_missed", "released_too_soon", "never_healed", "kills")
_MUST_BE_ZERO = (*_COUNTED[1:4], "false_quarantines", "workloads_started_on_held_node")
_GROWTH_MB = 5
_SPARED = "a100"  # its agent is never killed, so that its memory has the whole run to grow in

Memory = dict[tuple[str, str, str], float]  # by service, pod and start time


class Soak:
    def __init__(self, cluster: FullCluster, seed: int, minutes: float) -> None:
        self.cluster, self.stage, self.seed = cluster, Stage(cluster), seed
        self.namespace = self.stage.namespace()
        self.witness = Witness(cluster.api, self.namespace)
        self.end = time.time() + 60 * minutes
        self.kills_end = self.end - 15 * minutes  # every service then runs undisturbed for a quarter
        self.faults: list[Span] = []
        self.counts: Counter[str] = Counter()

    def run(self) -> dict[str, float]:
        for gpus in (1, 2, 4):
            self.stage.deploy(self.namespace, f"train-{gpus}", pod_spec(gpus=gpus, rdma=gpus > 2))
        wait_for("the first workloads", lambda: len(self.witness.starts) >= 3)
        first, calm = self._memory(), None
        threads = [
            threading.Thread(target=self._repeat, args=job, daemon=True)
            for job in ((self._churn, 6, self.end), (self._kill, 35, self.kills_end))
        ]
        for thread in threads:
            thread.start()
        chance = random.Random(self.seed)
        while time.time() < self.end:
            self._episode(chance)
            if calm is None and time.time() > self.kills_end:
                calm = self._memory()
        for thread in threads:
            thread.join()
        self.witness.stop()
        return self._verdict() | _growth(first, calm or {}, self._memory())

    def _repeat(self, step: Callable[[random.Random], None], every: float, until: float) -> None:
        chance = random.Random(f"{self.seed} {step.__name__}")
        while (pause := chance.uniform(0.5, 1.5) * every) < until - time.time():
            time.sleep(pause)
            with suppress(GpugateError):  # the API server may be down
                step(chance)

    def _churn(self, chance: random.Random) -> None:
        pods = namespaced(self.namespace, "pods")
        if running := self.cluster.api.get(pods, {"fieldSelector": "status.phase=Running"})["items"]:
            self.cluster.api.delete(f"{pods}/{chance.choice(running)['metadata']['name']}")

    def _kill(self, chance: random.Random) -> None:
        victim = chance.choice((*SERVICES, "kube-apiserver"))
        if victim == "kube-apiserver":
            self.cluster.control_plane.apiserver.restart()
        else:
            pods = self.cluster.service_pods(victim)
            if not (
                pods := [
                    pod for pod in pods if is_running(pod) and (victim, node_of(pod)) != ("agent", _SPARED)
                ]
            ):
                return
            pod = chance.choice(pods)
            container = (
                pod["status"].get("containerStatuses", [{}])[0].get("containerID", "//").split("//")[1]
            )
            inside = self.cluster.nodes[pod["spec"]["nodeName"]].inside
            run(*inside, "ctr", "-n", "k8s.io", "tasks", "kill", "--all", "--signal=KILL", container)
        self.counts["kills"] += 1
        _say(f"killed {victim}")

    def _episode(self, chance: random.Random) -> None:
        """One node gets a fault, and the other a harmless look-alike."""
        node, other = chance.sample(list(self.cluster.machines), 2)
        # A reboot would restart the spared agent.
        fault = chance.choice([each for each in PASSING + LASTING if (each, node) != ("xid-79", _SPARED)])
        harmless, index = chance.choice(HARMLESS), chance.randrange(8)
        _say(f"{fault} on {node}, {harmless} on {other}")
        self.faults.append(Span(node, time.time()))
        self.stage.inject(fault, node, index)
        self.stage.inject(harmless, other, index)
        caught = _within(_TO_CATCH, lambda: self.witness.is_held(node))
        self.counts["faults_caught" if caught else "faults_missed"] += 1
        _say("  held" if caught else "  MISSED")
        lasts = chance.uniform(0, 8)
        if fault in PASSING or not caught:
            time.sleep(lasts)
            self.counts["released_too_soon"] += caught and not self.witness.is_held(node)
            self.stage.clear(fault, node, index)
        if not _within(_TO_HEAL, lambda: self._state(node) is None and not self.witness.is_held(node)):
            self.counts["never_healed"] += 1
            self.end = 0  # what followed would only repeat this
            return
        self.faults[-1].ended = time.time()
        self.stage.clear(harmless, other, index)
        time.sleep(chance.uniform(2, 6))

    def _state(self, node: str) -> str | None:
        state: str | None = self.cluster.node(node)["metadata"]["labels"].get(names.HELD_LABEL)
        return state

    def _verdict(self) -> dict[str, float]:
        seen, starts = self.witness, self.witness.starts.values()
        unfounded = [
            hold for hold in seen.holds if not any(f.covers(hold.node, hold.began) for f in self.faults)
        ]
        return {
            "faults_injected": len(self.faults),
            **{key: self.counts[key] for key in _COUNTED},
            "false_quarantines": len(unfounded),
            "workloads_started": len(starts),
            "workloads_scheduled_onto_held_node": sum(seen.held_at(s.node, s.scheduled) for s in starts),
            "workloads_started_on_held_node": sum(seen.held_at(s.node, s.started) for s in starts),
        }

    def _memory(self) -> Memory:
        """The anonymous memory that the kubelets report for the services' containers."""
        found = {}
        for node in self.cluster.machines:
            summary = wait_for(
                "statistics", partial(self.cluster.api.get, f"{NODES}/{node}/proxy/stats/summary")
            )
            for pod in summary["pods"]:
                for each in pod.get("containers") or ():
                    if each["name"] in SERVICES and (size := each.get("memory", {}).get("rssBytes")):
                        found[each["name"], pod["podRef"]["uid"], each["startTime"]] = size / 1e6
        return found


def _growth(first: Memory, calm: Memory, last: Memory) -> dict[str, float]:
    """Growth is that of one and the same container: since the start, or else since the kills ended."""
    figures = {}
    for name in SERVICES:
        for when, sizes in (("start", first), ("end", last)):
            figures[f"{name}_mb_at_{when}"] = max(
                (mb for key, mb in sizes.items() if key[0] == name), default=0
            )
    earlier = calm | first
    grown = [mb - earlier[key] for key, mb in last.items() if key in earlier]
    figures |= {"containers_compared": len(grown), "largest_growth_mb": max(grown, default=0)}
    return {key: round(value, 1) for key, value in figures.items()}


def _within(seconds: float, probe: Callable[[], object]) -> bool:
    with suppress(GpugateError):
        return bool(wait_for("it", probe, seconds))
    return False


def _say(text: str) -> None:
    console.print(f"{time.strftime('%H:%M:%S')} {text}")


@click.command()
@click.option("--seed", type=int, default=1, show_default=True)
@click.option("--minutes", type=click.FloatRange(1, 12), default=12, help="How long new faults keep coming.")
def main(seed: int, minutes: float) -> None:
    """With a warm start and its last fault, a run ends within 20 minutes. Exits 1 if gpugate failed."""
    with FullCluster() as cluster:
        cluster.install(VALUES)
        figures = Soak(cluster, seed, minutes).run()
        cluster.save_state()
    OUTPUT.parent.mkdir(exist_ok=True)
    OUTPUT.write_text(json.dumps(figures, indent=2) + "\n")
    for key, value in figures.items():
        console.print(f"{key:<36}{value:g}")
    idle = not (figures["kills"] and figures["containers_compared"])
    raise SystemExit(
        idle or any(figures[key] for key in _MUST_BE_ZERO) or figures["largest_growth_mb"] > _GROWTH_MB
    )


main()
