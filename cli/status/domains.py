"""Sums up what each NVLink domain can still run, for `gpugate status --by domain`.

A domain is a set of nodes whose GPUs NVLink connects. A *clique* is a part of a domain whose GPUs can reach
each other.
"""

from collections import defaultdict
from collections.abc import Sequence

from rich.text import Text

from cli.views.fleet import FleetNode, nodes_by_tripped_fault
from cli.views.terminal import aligned, number, plain, some
from gpugate.api.nvlink import domain_fault_code
from gpugate.api.record import Record
from gpugate.config.budgets import allowance
from gpugate.config.root import Settings
from gpugate.fleet.capacity import Count
from monitor.controller.node.budgets import Budget, slots_in_domain

_HEADER = ("DOMAIN", "NODES", "OUT", "LIMIT", "GPUS", "LARGEST JOB", "FITS NOW")


class Member(Record):
    """One node of an NVLink domain."""

    node: str
    clique: int
    tray: int | None = None
    in_service: bool


class DomainStatus(Record):
    """One NVLink domain: its nodes, and the largest job that fits into it."""

    domain: str  # its UUID
    chassis: tuple[str, ...]  # the serial numbers of its racks
    nodes: tuple[Member, ...]
    limit: int  # how many nodes may be out of service at once, from `budgets.perDomain`
    gpus: int
    # A job cannot span cliques, so each of the next two fields is the highest count of any one clique.
    largest_job: int  # the GPUs on nodes that are in service
    fits_now: float  # the free GPUs on nodes that are in service
    fault: str = ""  # the code of the domain's fabric fault, while the circuit breaker is tripped for it

    @property
    def out_of_service(self) -> list[Member]:
        return [member for member in self.nodes if not member.in_service]


def by_domain(fleet: Sequence[FleetNode], settings: Settings) -> tuple[DomainStatus, ...]:
    """Sums up each domain. The domains with the most nodes out of service come first."""
    members: defaultdict[str, list[FleetNode]] = defaultdict(list)
    for node in fleet:
        if node.record.domain:
            members[node.record.domain.uuid].append(node)
    domains = (_summarise(uuid, nodes, settings) for uuid, nodes in members.items())
    return tuple(sorted(domains, key=lambda domain: (-len(domain.out_of_service), domain.domain)))


def _summarise(uuid: str, nodes: Sequence[FleetNode], settings: Settings) -> DomainStatus:
    """Sums up the nodes of one domain."""
    members, chassis = [], set()
    usable_by_clique: defaultdict[int, list[Count]] = defaultdict(list)
    for node in nodes:
        if position := node.record.domain:
            in_service = _is_in_service(node)
            members.append(
                Member(node=node.node.name, clique=position.clique, tray=position.tray, in_service=in_service)
            )
            chassis.add(position.chassis)
            if in_service:
                usable_by_clique[position.clique].append(node.capacity.gpus)
    cliques = usable_by_clique.values()
    code = domain_fault_code(uuid)
    return DomainStatus(
        domain=uuid,
        chassis=tuple(sorted(chassis - {""})),
        nodes=tuple(members),
        limit=allowance(settings.budgets.per_domain, len(nodes)),
        gpus=sum(node.capacity.gpus.total for node in nodes),
        largest_job=max((sum(gpus.total for gpus in clique) for clique in cliques), default=0),
        fits_now=max((sum(gpus.free for gpus in clique) for clique in cliques), default=0),
        fault=code if code in nodes_by_tripped_fault(nodes) else "",
    )


def _is_in_service(node: FleetNode) -> bool:
    """Says whether the node has no faulty or held GPU, and uses no slot of its domain's budget."""
    is_usable = node.capacity.gpus.faulty == node.capacity.gpus.held == 0
    return is_usable and Budget.UNAVAILABLE not in slots_in_domain(node.view, node.spec)


def domain_table(domains: Sequence[DomainStatus], width: int) -> list[Text]:
    """Returns the table of domains, and a note for each domain that has nodes out of service."""
    if not domains:
        return [Text("None of these nodes is in an NVLink domain that spans nodes.", "dim")]
    rows = [[Text(title, "bold") for title in _HEADER], *map(_row, domains)]
    notes = [plain(_note(domain)) for domain in domains if domain.out_of_service]
    return [*aligned(rows, width, figures_from=1), *notes]


def _row(domain: DomainStatus) -> list[Text]:
    """Returns a domain's row. Its count of nodes out of service is red if it is above the limit."""
    out = len(domain.out_of_service)
    style = ""
    if out:
        style = "bold red" if out > domain.limit else "yellow"
    rest = (domain.limit, domain.gpus, domain.largest_job, domain.fits_now)
    figures = [
        Text(number(len(domain.nodes))),
        Text(number(out), style),
        *(Text(number(value)) for value in rest),
    ]
    return [plain(_short_name(domain)), *figures]


def _short_name(domain: DomainStatus) -> str:
    """Returns the first group of digits of the domain's UUID."""
    return domain.domain.partition("-")[0]


def _note(domain: DomainStatus) -> str:
    """Says that the domain's fabric has failed, or else which of its nodes are out of service."""
    if domain.fault:
        return f"{_short_name(domain)}: its fabric has failed. Look at its switches."
    out = [
        member.node if member.tray is None else f"{member.node} (tray {member.tray})"
        for member in domain.out_of_service
    ]
    waits = " Tests and rolling maintenance wait for a slot." if len(out) >= domain.limit else ""
    return f"{_short_name(domain)}: out of service or under test: {some(out)}.{waits}"
