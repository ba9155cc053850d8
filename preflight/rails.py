"""Drives one member's RDMA adapters for `nccl-peers`.

A rail is a set of matching adapters, one on each node. Each adapter gets its own worker process, because NCCL
reads its variables only once.
"""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import NamedTuple, TypeVar

from gpugate.hardware.cpu import usable_cpus
from gpugate.hardware.nccl.allreduce import all_reduce, all_reduce_with_peer, new_id
from gpugate.hardware.nccl.measurement import MIB
from gpugate.hardware.nccl.pairing import Trouble
from gpugate.hardware.nvml.readings import Gpu
from gpugate.hardware.rdma.affinity import Affinity
from gpugate.hardware.rdma.reader import Port, physical_ports, read_ports
from preflight.nccl_paths import HOP, RdmaPath, listed_adapters, only_port_variables
from preflight.run import CheckRun
from preflight.worker import Worker, WorkerFailed

T = TypeVar("T")

_SIZE = 128 * MIB
PREPARE_TIMEOUT = 15.0  # for making a CUDA context
TRIAL_TIMEOUT = 12.0  # for one all-reduce with its set-up; NCCL gives up on a dead path sooner
# In NCCL's errors.
_DEAD_PATH_ERRORS = ("remote process exited", "Got completion", "Got CQE", "ibv_modify_qp")
# NCCL's tree can report more than the network carries.
_VARIABLES = {**RdmaPath.variables, "NCCL_ALGO": "Ring", "NCCL_IB_MERGE_NICS": "0"}


class Rail(NamedTuple):
    """One member's adapter on a rail."""

    adapter: str
    port: int
    rate_gbps: float
    address: str = ""  # on the PCI bus; for a virtual function, that of its physical function
    virtual: bool = False
    used: bool = True  # the job would use this adapter, as no other is nearer to some GPU of the pod
    caveat: str = ""  # why a low speed would not prove a fault; empty if it would

    @property
    def name(self) -> str:
        """Returns a name that is equal on nodes of one type. A virtual function's own name is random."""
        return self.address if self.virtual else self.adapter


class Offer(NamedTuple):
    """The rails that a member can test, as it tells the others."""

    rails: tuple[Rail, ...]  # in their order on the bus
    width: int  # how many rails the member can drive at once; each needs a GPU's PCIe link and a CPU


class Attempt(NamedTuple):
    """What one of the two members saw of a trial."""

    trouble: Trouble = ""  # "dead" (path), "wrong" (sums), "untested", or "" for a success
    busbw: float = 0  # the bus bandwidth, in GB/s
    direct: bool = True  # GPUDirect was used
    note: str = ""  # the error, in words
    hung: bool = False  # the call did not finish, which trouble at the other end may explain


class Match(NamedTuple):
    """Two members' adapters on the same rail."""

    name: str
    first: Rail
    second: Rail


def match(one: Offer, other: Offer) -> list[Match]:
    """Pairs up two members' rails by name, or by their order on the bus where the names mean nothing.

    Names are used if one member has all of the other's names, or if equal names are at equal PCI addresses.
    Otherwise the names are equal only by chance, as happens with virtual functions inside a virtual machine.
    """
    theirs = {rail.name: rail for rail in other.rails}
    by_name = [Match(rail.name, rail, theirs[rail.name]) for rail in one.rails if rail.name in theirs]
    is_subset = len(by_name) == min(len(one.rails), len(other.rails))
    same_addresses = all(first.address and first.address == second.address for _, first, second in by_name)
    if by_name and (is_subset or same_addresses):
        return by_name
    return [
        Match(f"#{index}", *rails) for index, rails in enumerate(zip(one.rails, other.rails, strict=False))
    ]


def _describe_rail(port: Port, affinity: Affinity, *, shared: bool) -> Rail:
    adapter, caveat = port.adapter, ""
    if shared:
        caveat = "another pod uses the same adapters"
    elif not affinity.is_near(adapter):
        caveat = "no GPU of the pod is known to be near the adapter"
    return Rail(
        adapter.name,
        port.number,
        port.rate_gbps,
        address=adapter.physical_pci,
        virtual=bool(adapter.parent),
        used=affinity.is_used(adapter),
        caveat=caveat,
    )


class Rails:
    """This member's adapters, each with its worker and the nearest GPU."""

    def __init__(self, run: CheckRun, gpus: Sequence[Gpu], stack: ExitStack) -> None:
        """Finds the pod's adapters.

        It asks NCCL, because sysfs also shows adapters that are not the pod's.
        """
        self._run, self.offer = run, Offer((), 1)
        # Why this member has no rail, or "". Such a member still joins the group, because the others may
        # depend on it to pass their messages on.
        self.problem = ""
        try:
            with Worker(_VARIABLES) as worker:
                ports = worker.call(read_ports, run.rdma_folder, timeout=run.seconds_left)
                error = worker.call(all_reduce, [gpus[0].uuid], MIB, timeout=PREPARE_TIMEOUT).error
        except WorkerFailed as failure:
            self.problem = f"NCCL did not start: {failure}"
            return
        listed = listed_adapters(worker.log)
        ports = physical_ports(port for port in ports if port.adapter.name in listed and port.rate_gbps)
        usable = {port.adapter: port for port in sorted(ports, key=lambda port: port.adapter.physical_pci)}
        if not usable:
            self.problem = error or "NCCL finds no InfiniBand or RoCE adapter, and would use sockets or EFA"
            return
        uuids = {gpu.pci: gpu.uuid for gpu in gpus}
        affinity = Affinity(run.rdma_folder, list(usable), list(uuids))
        shared = run.request.node.adapters_shared
        rails = tuple(_describe_rail(port, affinity, shared=shared) for port in usable.values())
        cpus = usable_cpus()
        self.offer = Offer(rails, max(1, min(len(gpus), int(cpus))))
        self._gpu = {
            rail: uuids[affinity.gpus_for(adapter)[0]] for rail, adapter in zip(rails, usable, strict=True)
        }
        self._workers = {
            rail: stack.enter_context(Worker(_VARIABLES | only_port_variables(rail.adapter, rail.port)))
            for rail in rails
        }

    def _in_parallel(self, rails: Sequence[Rail], work: Callable[[Rail], T]) -> list[T]:
        for rail in rails:
            self._workers[rail].start()  # a fork is safe only while there is one thread
        with ThreadPoolExecutor(len(rails)) as pool:
            return list(pool.map(work, rails))

    def new_ids(self, rails: Sequence[Rail]) -> list[str]:
        """Returns a new NCCL communicator id for each rail. An id is empty if it could not be made."""

        def prepare(rail: Rail) -> str:
            try:
                return self._workers[rail].call(
                    new_id, self._gpu[rail], timeout=self._capped(PREPARE_TIMEOUT)
                )
            except WorkerFailed:
                return ""

        return self._in_parallel(rails, prepare) if rails else []

    def run_with_partner(self, ids: dict[Rail, str], rank: int) -> list[Attempt]:
        """Runs an all-reduce with the partner on all of these rails at once. `rank` is 0 or 1."""
        return self._in_parallel(list(ids), lambda rail: self._attempt(rail, ids[rail], rank)) if ids else []

    def _capped(self, seconds: float) -> float:
        return min(seconds, self._run.seconds_left)

    def _attempt(self, rail: Rail, comm_id: str, rank: int) -> Attempt:
        worker = self._workers[rail]
        if not comm_id:
            return Attempt("untested", note="NCCL could not be set up")
        try:
            arguments = (self._gpu[rail], _SIZE, comm_id, rank)
            measurement = worker.call(all_reduce_with_peer, *arguments, timeout=self._capped(TRIAL_TIMEOUT))
        except WorkerFailed as failure:
            note = f"NCCL did not finish ({failure}); it needs all TCP ports between the pods"
            return Attempt("untested", note=note, hung=True)
        over_rdma = _used_only(rail, worker.log)
        if measurement.error:
            worker.close()
            dead = over_rdma and any(words in measurement.error for words in _DEAD_PATH_ERRORS)
            return Attempt("dead" if dead else "untested", note=measurement.error[:200])
        if not over_rdma:
            return Attempt("untested", note="NCCL's log does not show that it used this adapter alone")
        direct = all("GDRDMA" in hop for hop in HOP.findall(worker.log))
        return Attempt("wrong" if measurement.wrong else "", measurement.busbw or 0, direct)


def _used_only(rail: Rail, log: str) -> bool:
    """Says whether NCCL's log shows that all traffic went through this adapter."""
    hops = HOP.findall(log)
    # NCCL lists its adapters once in a process, so a later call's log has no list.
    no_other_listed = listed_adapters(log) <= {rail.adapter}
    return no_other_listed and bool(hops) and all(hop.startswith("via NET/IB") for hop in hops)
