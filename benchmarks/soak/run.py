"""One soak: pods churn and faults come and go, while gpugate and the API server are killed."""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial

from benchmarks.soak import verdict
from benchmarks.soak.killer import SPARED, Killer
from benchmarks.soak.oddities import Oddities
from benchmarks.soak.verdict import NEVER, TO_CATCH, TO_HEAL, Fault
from benchmarks.soak.witness import Witness, signing_spec
from gpugate.api.record import Json
from gpugate.kube.client import namespaced
from gpugate.util.errors import GpugateError
from sandbox.shell import console, wait_for
from sandbox.stage import Stage
from sandbox.tiers.full import FullCluster
from sandbox.workloads import PEERS_ONLY, gang_spec, indexed_job

TRANSIENT = ("overheat", "power-brake", "port-down")  # they clear by themselves
PERMANENT = ("xid-79", "xid-119", "ecc-uncorrected", "remap-pending", "nvlink-down")  # a repair fixes them
HARMLESS = ("xid-13", "xid-unknown", "power-cap", "warm", "ecc-history", "pcie-idle", "nvlink-asleep")
# Kills pause once a fault is this old. If they came faster than Kubernetes recovers, a node would stay held.
_NO_KILLS_AFTER = 45
_MAX_KILLING_SECONDS = 20 * 60
_AT_ONCE, _GANG, _EVERYWHERE_EVERY, _WELL_BEYOND = 12, 2, 6, 10


class Soak:
    """One run. The seed fixes the order of faults and of victims, but how they coincide depends on timing."""

    def __init__(self, cluster: FullCluster, seed: int) -> None:
        self._cluster, self._stage, self._seed = cluster, Stage(cluster), seed
        self._namespace = self._stage.namespace()
        self._witness, self._killer = (
            Witness(cluster, self._namespace),
            Killer(cluster, self._chance("kills")),
        )
        self._faults: list[Fault] = []
        self._oddities = Oddities(cluster, self._stage.namespace(), self._chance("odd objects"))
        self._admissions = self._episodes = 0
        self._over = threading.Event()
        self._deadline = NEVER

    def run(self, seconds: float, deadline: float) -> None:
        """Injects faults for `seconds`. The kills end early, so that memory has time to grow."""
        self._deadline, end, seen = deadline, time.time() + seconds, self._witness
        kills_end = time.time() + min(seconds * 2 / 3, _MAX_KILLING_SECONDS)
        for gpus, download in ((1, 0), (2, 10), (4, 0)):
            self._stage.deploy(self._namespace, f"train-{gpus}", signing_spec(gpus, download))
        churn, faults = self._chance("churn"), self._chance("faults")
        jobs: list[tuple[str, Callable[[], object], float, float]] = [
            ("nodes", seen.look_at_nodes, 0.15, NEVER),
            ("pods", seen.look_at_pods, 0.25, NEVER),
            ("memory", seen.look_at_memory, 10, NEVER),
            ("churn", lambda: self._churn(churn), 5, end),
            ("admissions", self._admit, 5, NEVER),
            ("odd objects", self._oddities.add, 20, end),
            ("gangs", self._start_gang, 30, end),
            ("kills", self._kill, 22, kills_end),
        ]
        with ThreadPoolExecutor(len(jobs)) as pool:
            try:
                running = [pool.submit(self._repeat, *job) for job in jobs]
                while time.time() < end and self._episode(faults, calm=time.time() > kills_end):
                    _raise_errors(running)
            finally:
                self._over.set()
        _raise_errors(running)

    def figures(self) -> dict[str, float]:
        seen, kills = self._witness, self._killer.kills
        figures = {
            **verdict.fault_figures(self._faults, seen.holds),
            "fleet_faults": sum(fault.everywhere for fault in self._faults) / len(self._cluster.machines),
            "odd_objects": self._oddities.count,
            "gangs_tested": len(seen.in_gangs) / _GANG,
            "jobs_stopped": len(seen.harms),
            "jobs_harmed": len(verdict.without_cause(seen.harms.values(), self._faults)),
            "kills": kills.total(),
            **{f"{victim}_kills": kills[victim] for victim in verdict.VICTIMS},
            "dry_run_admissions": self._admissions,
            **verdict.start_figures(
                seen.starts(),
                seen.scheduled.values(),
                seen.told_to_end,
                seen.holds,
                self._faults,
                self._killer.outages,
            ),
            **verdict.memory_figures(seen.memory),
        }
        return {key: round(value, 2) for key, value in figures.items()}

    def evidence(self) -> Json:
        """Returns all that the figures are computed from."""
        seen = self._witness
        return {
            "faults": [_finite(asdict(fault)) for fault in self._faults],
            "holds": [_finite(asdict(hold)) for hold in seen.holds],
            "starts": [start._asdict() for start in seen.starts()],
            "scheduled": [entry._asdict() for entry in seen.scheduled.values()],
            "harmed": [harm._asdict() for harm in verdict.without_cause(seen.harms.values(), self._faults)],
            "outages": self._killer.outages,
            "told_to_end": seen.told_to_end,
            "memory": [life._asdict() | {"samples": samples} for life, samples in seen.memory.items()],
        }

    def _chance(self, purpose: str) -> random.Random:
        return random.Random(f"{self._seed} {purpose}")

    def _repeat(self, name: str, step: Callable[[], object], every: float, until: float) -> None:
        chance = self._chance(f"pauses between {name}")
        while not self._over.wait(chance.uniform(0.5, 1.5) * every) and time.time() < until:
            with suppress(GpugateError):  # the API server or a node may be down
                step()

    def _churn(self, chance: random.Random) -> None:
        api, pods = self._cluster.api, namespaced(self._namespace, "pods")
        if running := list(api.items(pods, {"fieldSelector": "status.phase=Running"})):
            api.delete(f"{pods}/{chance.choice(running)['metadata']['name']}")

    def _admit(self) -> None:
        """Sends dry-run pods. Two nodes start too few real ones to reach each worker, or to show a leak."""
        pod = {"metadata": {"generateName": "dry-"}, "spec": signing_spec(8)}
        create = partial(
            self._cluster.api.create, namespaced(self._namespace, "pods"), query={"dryRun": "All"}
        )
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            self._admissions += len(list(pool.map(create, [pod] * 2 * _AT_ONCE)))

    def _start_gang(self) -> None:
        api, jobs = self._cluster.api, namespaced(self._namespace, "jobs", group="batch/v1")
        api.delete(jobs, {"propagationPolicy": "Background"})
        job = indexed_job(gang_spec(gpus=1), _GANG, PEERS_ONLY)
        api.create(jobs, job | {"metadata": {"generateName": "gang-"}})

    def _everywhere(self) -> bool:
        """Overheats every node for well beyond `drain.evictAfter`. Says whether all of them recovered."""
        _say("overheat on every node")
        faults = [Fault("overheat", node, time.time(), everywhere=True) for node in self._cluster.machines]
        self._faults += faults
        for fault in faults:
            self._stage.inject(fault.name, fault.node)
        self._within(TO_CATCH, lambda: all(self._witness.hold_on(fault.node) for fault in faults))
        time.sleep(_WELL_BEYOND)
        for fault in faults:
            fault.cleared = time.time()
            self._stage.clear(fault.name, fault.node)
        healed = self._within(TO_HEAL, lambda: not any(self._witness.hold_on(fault.node) for fault in faults))
        if healed:
            for fault in faults:
                fault.healed = time.time()
        return healed

    def _kill(self) -> None:
        if any(
            fault.healed == NEVER and fault.began + _NO_KILLS_AFTER < time.time() for fault in self._faults
        ):
            return
        if killed := self._killer.kill_next():
            _say(f"killed {killed}")

    def _episode(self, chance: random.Random, *, calm: bool) -> bool:
        """One node gets a fault, and the other a harmless look-alike. Says whether the run can go on."""
        self._episodes += 1
        if self._episodes % _EVERYWHERE_EVERY == 0:
            return self._everywhere()
        node, other = chance.sample(list(self._cluster.machines), 2)
        name = chance.choice(TRANSIENT + PERMANENT)
        if name == "xid-79" and (calm or node == SPARED):  # its reboot would be one more kill
            name = "xid-119"
        harmless, index = chance.choice(HARMLESS), chance.randrange(8)
        lasts, rest = chance.uniform(0, 8), chance.uniform(2, 6)
        _say(f"{name} on {node}, {harmless} on {other}")
        self._faults.append(fault := Fault(name, node, time.time()))
        self._stage.inject(name, node, index)
        self._stage.inject(harmless, other, index)
        caught = self._within(TO_CATCH, lambda: self._witness.hold_on(node))
        _say("  held" if caught else "  MISSED")
        if name in TRANSIENT or not caught:
            time.sleep(lasts)
            fault.cleared = time.time()
            self._stage.clear(name, node, index)
        if not self._within(TO_HEAL, lambda: not self._witness.hold_on(node)):
            _say("  NEVER RELEASED")
            return False
        fault.healed = time.time()
        self._stage.clear(harmless, other, index)
        time.sleep(rest)
        return True

    def _within(self, seconds: float, probe: Callable[[], object]) -> bool:
        with suppress(GpugateError):
            return bool(wait_for("it", probe, min(seconds, self._deadline - time.time())))
        return False


def _raise_errors(jobs: list[Future[None]]) -> None:
    """Raises the error of any job that has died, because a dead witness would see nothing wrong."""
    for job in jobs:
        if job.done():
            job.result()


def _finite(fields: Json) -> Json:
    return {key: None if value == NEVER else value for key, value in fields.items()}


def _say(text: str) -> None:
    console.print(f"{time.strftime('%H:%M:%S')} {text}")
