"""What each NVLink domain can still run, for `gpugate status --by domain`."""

from collections import defaultdict
from collections.abc import Sequence

from rich.text import Text

from cli.views.fleet import FleetNode, nodes_by_tripped_fault
from cli.views.terminal import aligned, number, plain, some
from gpugate.api.nvlink import domain_fault_code
from gpugate.api.record import Record
from gpugate.config.budgets import allowance
from gpugate.config.root import Settings
from monitor.controller.node.budgets import Budget, slots_in_domain

_HEADER = ("DOMAIN", "NODES", "OUT", "LIMIT", "GPUS", "LARGEST JOB", "FITS NOW")


class Member(Record):
    node: str
    clique: int
    tray: int | None = None
    in_service: bool


class DomainStatus(Record):
    domain: str  # its UUID
    chassis: tuple[str, ...]  # the serial numbers of its racks
    nodes: tuple[Member, ...]
    limit: int  # `budgets.perDomain`, in nodes
    gpus: int
    # A job cannot span cliques, so these two are of the clique that has the most GPUs.
    largest_job: int  # on the nodes that are in service
    fits_now: float  # the same, less the GPUs that pods have
    fault: str = ""  # the code of its fabric's fault, while the brake is on for that

    @property
    def out_of_service(self) -> list[Member]:
        return [member for member in self.nodes if not member.in_service]


def by_domain(fleet: Sequence[FleetNode], settings: Settings) -> tuple[DomainStatus, ...]:
    """Sums up each domain. Those with the most nodes out of service come first."""
    members: defaultdict[str, list[FleetNode]] = defaultdict(list)
    for node in fleet:
        if node.record.domain:
            members[node.record.domain.uuid].append(node)
    domains = (_summarise(uuid, nodes, settings) for uuid, nodes in members.items())
    return tuple(sorted(domains, key=lambda domain: (-len(domain.out_of_service), domain.domain)))


def _summarise(uuid: str, nodes: Sequence[FleetNode], settings: Settings) -> DomainStatus:
    places = [(node, place) for node in nodes if (place := node.record.domain)]
    cliques: defaultdict[int, list[FleetNode]] = defaultdict(list)
    for node, place in places:
        if _is_in_service(node):
            cliques[place.clique].append(node)
    counts = [[node.capacity.gpus for node in clique] for clique in cliques.values()]
    code = domain_fault_code(uuid)
    return DomainStatus(
        domain=uuid,
        chassis=tuple(sorted({place.chassis for _, place in places} - {""})),
        nodes=tuple(
            Member(node=node.node.name, clique=place.clique, tray=place.tray, in_service=_is_in_service(node))
            for node, place in places
        ),
        limit=allowance(settings.budgets.per_domain, len(nodes)),
        gpus=sum(node.capacity.gpus.total for node in nodes),
        largest_job=max((sum(gpus.total for gpus in clique) for clique in counts), default=0),
        fits_now=max((sum(gpus.free for gpus in clique) for clique in counts), default=0),
        fault=code if code in nodes_by_tripped_fault(nodes) else "",
    )


def _is_in_service(node: FleetNode) -> bool:
    is_usable = node.capacity.gpus.faulty == node.capacity.gpus.held == 0
    return is_usable and Budget.UNAVAILABLE not in slots_in_domain(node.view, node.spec)


def domain_table(domains: Sequence[DomainStatus], width: int) -> list[Text]:
    if not domains:
        return [Text("None of these nodes is in an NVLink domain that spans nodes.", "dim")]
    rows = [[Text(title, "bold") for title in _HEADER], *map(_row, domains)]
    notes = [plain(_note(domain)) for domain in domains if domain.out_of_service]
    return [*aligned(rows, width, figures_from=1), *notes]


def _row(domain: DomainStatus) -> list[Text]:
    out = len(domain.out_of_service)
    style = "bold red" if out > domain.limit else "yellow" if out else ""
    rest = (domain.limit, domain.gpus, domain.largest_job, domain.fits_now)
    figures = [Text(number(len(domain.nodes))), Text(number(out), style), *(Text(number(n)) for n in rest)]
    return [plain(_short(domain)), *figures]


def _short(domain: DomainStatus) -> str:
    return domain.domain.partition("-")[0]


def _note(domain: DomainStatus) -> str:
    if domain.fault:
        return f"{_short(domain)}: its fabric has failed. Look at its switches."
    out = [f"{m.node} (tray {m.tray})" if m.tray is not None else m.node for m in domain.out_of_service]
    waits = " Tests and rolls wait for room." if len(out) >= domain.limit else ""
    return f"{_short(domain)}: out of service or under test: {some(out)}.{waits}"
