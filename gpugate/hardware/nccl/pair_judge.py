"""Turns the trials of an `nccl-peers` group into the findings for one of its members.

A trial is one all-reduce between two members, through one adapter of each. `pairing.py` decides each
adapter's status, and this module puts that status into words.
"""

from collections.abc import Mapping, Sequence

from gpugate.api.findings import Finding, Part, Verdict
from gpugate.checking.groups import Member
from gpugate.hardware.codes import PEER_CODES
from gpugate.hardware.nccl.pairing import AdapterStatus, End, PairTrial, TrialTable

# The codes of a path that failed or was slow, when no node can be blamed for it. The worst come first.
UNBLAMED_CODES = ("SwitchFault", "MostPairsFail", "NoProvenPartner", "PairFailed", "AllPairsSlow")
_UNBLAMED = {
    AdapterStatus.SWITCH: (
        "SwitchFault",
        "so does every tested node of the switch {switch}, which is to blame",
    ),
    AdapterStatus.WIDESPREAD: ("MostPairsFail", "so do most pairs, which points to the network or a setting"),
    AdapterStatus.UNPROVEN: (
        "NoProvenPartner",
        "no partner that has passed was available, so either end may be at fault",
    ),
}


def judge_member(
    table: TrialTable, members: Sequence[Member], me: int, ports: Mapping[str, int]
) -> list[Finding]:
    """Returns the findings for the member `me`. `ports` has the port of each adapter that its job would use.

    Adapters with the same status share a finding. A failed path comes first, so that it gives the result its
    code.
    """
    by_status: dict[AdapterStatus, list[End]] = {}
    for end in table.ends_of(me):
        if end.adapter in ports:
            by_status.setdefault(table.status(end), []).append(end)
    findings = []
    for status, ends in by_status.items():
        trials, names = table.trials_of(ends[0]), ", ".join(end.adapter for end in ends)
        if status is AdapterStatus.BLAMED:
            findings += [_fault(table, members, end, ports[end.adapter]) for end in ends]
        elif status in _UNBLAMED:
            code, why = _UNBLAMED[status]
            seen = _describe_failure(table, members, ends[0], next(filter(table.failed, trials)))
            findings.append(_inconclusive(code, f"{names} {seen}; {why.format(switch=members[me].switch)}"))
        elif status is AdapterStatus.ALL_SLOW:
            message = f"{names} carried {trials[0].share:.0%} of the port's rate, and no pair did much better"
            findings.append(_inconclusive("AllPairsSlow", message))
        elif status is AdapterStatus.INCOMPARABLE:
            findings.append(
                _inconclusive("UnlikeItsPeers", f"{names} {_difference(table, members, ends[0])}")
            )
        elif status is AdapterStatus.UNTESTED:
            findings.append(_inconclusive("PeersNotTested", f"{names} not tested: {trials[-1].note}"))
        else:
            findings += _passes(table, members, ends)
    if missed := [name for name in ports if End(me, name) not in table.ends_of(me)]:
        findings.append(
            _inconclusive("PeersNotTested", f"{', '.join(missed)} not tested: no partner had that rail")
        )
    return sorted(findings, key=_sort_key)


def _sort_key(finding: Finding) -> int:
    is_unblamed = finding.verdict is Verdict.INCONCLUSIVE and finding.code in UNBLAMED_CODES
    return UNBLAMED_CODES.index(finding.code) if is_unblamed else len(UNBLAMED_CODES)


def _inconclusive(code: str, message: str) -> Finding:
    return Finding(code=code, verdict=Verdict.INCONCLUSIVE, message=message)


def _partner(end: End, trial: PairTrial) -> End:
    return next(other for other in trial.ends if other != end)


def _describe_failure(table: TrialTable, members: Sequence[Member], end: End, trial: PairTrial) -> str:
    partner = members[_partner(end, trial).member].node
    if trial.trouble:
        return f"gives wrong sums with {partner}" if trial.trouble == "wrong" else f"cannot reach {partner}"
    return f"carries {trial.share:.0%} of its rate to {partner}, where others carry {table.best(trial):.0%}"


def _difference(table: TrialTable, members: Sequence[Member], end: End) -> str:
    """Says how an adapter's last completed trial differs from those of other pairs."""
    trial = [trial for trial in table.trials_of(end) if not trial.trouble][-1]
    if table.is_slow(trial):
        excuse = f"at one end {trial.caveat}" if trial.direct else "it ran without GPUDirect"
        return f"{_describe_failure(table, members, end, trial)}; that shows no fault, because {excuse}"
    lack = f"at {trial.rate_gbps:g} Gb/s" if trial.direct else "without GPUDirect"
    return f"ran only {lack}, unlike other pairs"


def _fault(table: TrialTable, members: Sequence[Member], end: End, port: int) -> Finding:
    failures, part = list(filter(table.failed, table.trials_of(end))), Part(device=end.adapter, port=port)
    last = failures[-1]
    others = ", ".join(members[_partner(end, trial).member].node for trial in failures[:-1])
    seen = _describe_failure(table, members, end, last)
    # Pairs cannot tell the parts of one path apart, so the words must not send anyone to replace the adapter.
    message = (
        f"the path through {part} of {members[end.member].node} {seen}; it failed with {others} too. "
        "The cause may be the adapter, its cable or the switch"
    )
    return Finding(
        code=PEER_CODES[last.trouble],
        verdict=Verdict.UNHEALTHY,
        message=message,
        part=part,
        evidence=last.note,
    )


def _passes(table: TrialTable, members: Sequence[Member], ends: Sequence[End]) -> list[Finding]:
    """Returns the findings for adapters that have passed, with any failure that they had with one partner."""
    shares = [max(trial.share for trial in table.trials_of(end) if not trial.trouble) for end in ends]
    message = (
        f"{len(ends)} adapters carry {min(shares):.0%} to {max(shares):.0%} of their rate, with right sums"
    )
    findings = [Finding(code="RailsSound", verdict=Verdict.HEALTHY, message=message)]
    for end in ends:
        for trial in filter(table.failed, table.trials_of(end)):
            seen = (
                f"{end.adapter} {_describe_failure(table, members, end, trial)}, but passes with another node"
            )
            # When both ends pass elsewhere, the fault is on the path between them, or it comes and goes.
            explained = table.status(_partner(end, trial)) is not AdapterStatus.HEALTHY
            verdict = Verdict.HEALTHY if explained else Verdict.INCONCLUSIVE
            findings.append(Finding(code="PairFailed", verdict=verdict, message=seen))
    return findings
