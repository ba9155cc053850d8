"""The `nccl-peers` check, which tests the network between the nodes of a gang.

A gang is the set of pods of one multi-node job. The controller divides the gang into small groups. The
members of a group run all-reduces in pairs, once for each rail. A rail is a set of matching RDMA adapters,
one on each node. A member that fails is paired again with other partners, which shows whose adapter is at
fault.

The members share all results, so each can work out the same pairs and the same verdicts by itself.
"""

import math
import os
import resource
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from itertools import combinations
from pathlib import Path

# numpy would start a thread for each core of the node, which takes time and makes forking unsafe.
os.environ["OPENBLAS_NUM_THREADS"] = "1"

from pydantic import TypeAdapter, ValidationError

from gpugate.api.names import NCCL_PEERS, SHARED_GPU
from gpugate.checking.groups import ASSIGNMENT_LAG, GROUP_FILE, GROUP_FOLDER, Assignment
from gpugate.hardware.nccl.pair_judge import judge_member
from gpugate.hardware.nccl.pairing import MAX_ROUNDS, End, PairTrial, TrialTable
from preflight.gpus import gpus_to_load
from preflight.partitions import are_partitioned
from preflight.rails import PREPARE_TIMEOUT, TRIAL_TIMEOUT, Attempt, Match, Offer, Rail, Rails, match
from preflight.rendezvous import GroupLost, Rendezvous
from preflight.run import CheckRun, DoesNotApply, NotTested

_CONNECT_TIMEOUT = 10.0  # seconds
_OFFERS, _IDS = TypeAdapter(dict[int, Offer]), TypeAdapter(dict[int, list[str]])
_ATTEMPTS = TypeAdapter(dict[int, list[Attempt]])
_WORST_FIRST = ("wrong", "dead", "untested", "")  # the values of `Attempt.trouble`; "" is a success

Pair = tuple[int, int]  # two members' numbers
Plan = dict[Pair, list[Match]]  # the rails that each pair tests at the same time


def check(run: CheckRun) -> None:
    if not run.request.rdma:
        raise DoesNotApply("NoAdapters", "not tested: the pod has no RDMA adapter that gpugate knows")
    deadline = time.monotonic() + run.request.checks.nccl_peers.longest_wait + ASSIGNMENT_LAG
    _look_for_group(run)  # this ends the check early if the pod is known to have no partners
    if not (gpus := gpus_to_load(run)):
        return
    if are_partitioned(gpus):
        raise DoesNotApply(SHARED_GPU, "not tested: it needs whole GPUs, and MIG or MPS divides these")
    # RDMA pins memory, so raise the memlock limit as far as is allowed.
    _, hard = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (hard, hard))
    with ExitStack() as stack:
        rails = Rails(run, gpus, stack)
        group = _wait_for_group(run, deadline)
        nodes = ", ".join(member.node for member in group.members)
        ports = {rail.adapter: rail.port for rail in rails.offer.rails if rail.used}
        run.say(f"Testing: all-reduces on {len(ports)} rails, in pairs among {nodes}")
        try:
            table = _test(run, group, Rendezvous(group, stack, _CONNECT_TIMEOUT), rails)
        except GroupLost as error:
            raise NotTested("PeersUnreachable", f"not tested: {rails.problem or error}") from error
        except (ValidationError, LookupError) as error:
            raise NotTested("PeersUnreachable", "not tested: a member's answer cannot be read") from error
    if rails.problem:
        raise NotTested("PeersNotTested", f"not tested: {rails.problem}")
    findings = judge_member(table, group.members, group.me, ports)
    # A member is blamed only if its partners have passed with other members. That shows that the test can
    # pass here, so no other baseline is needed.
    run.record(run.test_id(NCCL_PEERS, "pairs", rdma=True), findings, has_own_baseline=True)


def _wait_for_group(run: CheckRun, deadline: float) -> Assignment:
    while not (group := _look_for_group(run)):
        # In the runner, the request's `group` is final, because the runner has already waited for it.
        if run.request.group is not None or time.monotonic() > deadline:
            raise NotTested("NoGroup", "not tested: gpugate's controller gave it no partners in time")
        time.sleep(0.02)
    return group


def _look_for_group(run: CheckRun) -> Assignment | None:
    """Returns the pod's group, or None if the controller has not assigned one yet.

    It raises DoesNotApply if the controller says that the pod has no partners.

    The assignment is an annotation. The runner passes it on in the request. In a pod, the kubelet writes it
    to a file.
    """
    text = run.request.group
    if text is None:
        with suppress(OSError):
            text = Path(GROUP_FOLDER, GROUP_FILE).read_text()
    group = Assignment.decode(text) if text else None
    if group and group.alone:
        raise DoesNotApply("NoPeers", f"not tested: {group.alone}")
    return group


def _test(run: CheckRun, group: Assignment, rendezvous: Rendezvous, rails: Rails) -> TrialTable:
    """Runs rounds of trials until nothing more can be learnt, and returns the whole group's results.

    A member that has passed stays, because it may be needed as a partner.
    """
    offers = _OFFERS.validate_python(rendezvous.share(rails.offer, 1))
    switches = [member.switch for member in group.members]
    present = {member for member, offer in offers.items() if offer.rails}
    trials: list[PairTrial] = []
    for number in range(MAX_ROUNDS):
        pairs = TrialTable(switches, trials).next_pairs(present)
        if not pairs:
            break
        for plan in _plan_turns(pairs, offers):
            attempts = _run_turn(plan, group.me, rendezvous, rails)
            present &= attempts.keys()
            for pair, matches in plan.items():
                trials += _trials(number, pair, matches, attempts)
        if number == 0 and any(map(TrialTable(switches, trials).failed, trials)):
            run.say("A pair has failed; testing its members again with other partners")
    return TrialTable(switches, trials)


def _plan_turns(pairs: list[Pair], offers: dict[int, Offer]) -> list[Plan]:
    """Divides a round into turns, because a member can drive only so many rails at once."""
    wanted = _wanted_rails(offers)
    matches = {
        (one, other): [found for found in match(offers[one], offers[other]) if found.name in wanted]
        for one, other in pairs
    }
    turns = max(_turns_needed(len(matches[one, other]), offers[one], offers[other]) for one, other in pairs)
    return [{pair: matches[pair][turn::turns] for pair in pairs} for turn in range(turns)]


def _run_turn(plan: Plan, me: int, rendezvous: Rendezvous, rails: Rails) -> dict[int, list[Attempt]]:
    """Does this member's part of a turn, and returns every member's attempts.

    A member with no partner in this round still takes part in both exchanges.
    """
    pair = next((pair for pair in plan if me in pair), None)
    own_rails: list[Rail] = []
    if pair:
        own_rails = [found.first if me == pair[0] else found.second for found in plan[pair]]
    ids = _IDS.validate_python(rendezvous.share(rails.new_ids(own_rails), PREPARE_TIMEOUT))
    attempts: list[Attempt] = []
    if pair and ids.keys() >= set(pair):
        # Both members use the ids that the first has made.
        attempts = rails.run_with_partner(
            dict(zip(own_rails, ids[pair[0]], strict=False)), rank=pair.index(me)
        )
    return _ATTEMPTS.validate_python(rendezvous.share(attempts, TRIAL_TIMEOUT + 1))


def _wanted_rails(offers: dict[int, Offer]) -> set[str]:
    """Returns the names of the rails that some member's job would use.

    All pairs test these rails, so that any member can be a partner.
    """
    return {
        name
        for one, other in combinations(offers.values(), 2)
        for name, first, second in match(one, other)
        if first.used or second.used
    }


def _turns_needed(rail_count: int, one: Offer, other: Offer) -> int:
    return math.ceil(rail_count / max(1, min(one.width, other.width)))


def _trials(
    number: int, pair: Pair, matches: list[Match], attempts: dict[int, list[Attempt]]
) -> Iterator[PairTrial]:
    """Joins the two members' attempts on each rail into one trial.

    A member that dies looks like a dead path to its partner, so a trial counts only if both have reported it.
    """
    both_reported = all(len(attempts.get(member, ())) == len(matches) for member in pair)
    for index, (rail, first, second) in enumerate(matches):
        ends = (End(pair[0], first.adapter), End(pair[1], second.adapter))
        if not both_reported:
            yield PairTrial(number, rail, ends, "untested", note="its partner went away")
            continue
        both = [attempts[member][index] for member in pair]
        worst = min(both, key=lambda attempt: _WORST_FIRST.index(attempt.trouble))
        # If one end could not run the test, the other end sees a dead path. The trial is then untested.
        worst = next(
            (attempt for attempt in both if attempt.trouble == "untested" and not attempt.hung), worst
        )
        rate = max(1, min(first.rate_gbps, second.rate_gbps))
        share = 8 * min(attempt.busbw for attempt in both) / rate  # GB/s as a fraction of the link's Gb/s
        direct, caveat = all(attempt.direct for attempt in both), first.caveat or second.caveat
        yield PairTrial(number, rail, ends, worst.trouble, share, direct, worst.note, rate, caveat)
