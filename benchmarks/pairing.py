"""The real grouping, pairing and blame, on simulated gangs with noise and bad adapters."""

import json
import random
from collections import Counter
from collections.abc import Collection, Sequence

from gpugate.checking.groups import Member, form_groups
from gpugate.hardware.nccl.pairing import MAX_ROUNDS, AdapterStatus, End, PairTrial, TrialTable, Trouble

SIZES = (2, 3, 4, 5, 7, 8, 9, 16, 33, 128, 500, 1024)
RAILS, _NOISE = 4, 0.03
# What a bad adapter does, and the part of its speed that is left.
_FAULTS: tuple[tuple[Trouble, float], ...] = (("", 0.6), ("", 0.1), ("dead", 0), ("wrong", 1))

Bad = dict[tuple[str, int], tuple[Trouble, float]]  # by node and rail


def play(members: Sequence[Member], bad: Bad, choose: random.Random) -> tuple[TrialTable, int]:
    """Plays one group's rounds. Returns its table, and how many rounds it took."""
    switches, trials, rounds = [member.switch for member in members], list[PairTrial](), 0
    while rounds < MAX_ROUNDS and (pairs := TrialTable(switches, trials).next_pairs(range(len(members)))):
        for one, other in pairs:
            for rail in range(RAILS):
                both = [bad.get((members[index].node, rail), ("", 1)) for index in (one, other)]
                share = 0.93 * choose.gauss(1, _NOISE) * min(left for _, left in both)
                ends = (End(one, str(rail)), End(other, str(rail)))
                trials.append(PairTrial(rounds, str(rail), ends, max(trouble for trouble, _ in both), share))
        rounds += 1
    return TrialTable(switches, trials), rounds


def _had_proven_partner(table: TrialTable, end: End, healthy: Collection[int]) -> bool:
    """Says whether an adapter failed with two partners, one of which is healthy and was shown to be."""
    partners = {other for trial in table.trials_of(end) for other in trial.ends if other != end}
    proven = (
        partner
        for partner in partners
        if partner.member in healthy and table.status(partner) is AdapterStatus.HEALTHY
    )
    return len(partners) > 1 and any(proven)


def simulate(members: Sequence[Member], bad_share: float, choose: random.Random) -> Counter[str]:
    """Gives a share of the members one bad adapter, and counts what the pairing concludes about each."""
    chosen = choose.sample(members, int(len(members) * bad_share))
    bad: Bad = {(member.node, choose.randrange(RAILS)): choose.choice(_FAULTS) for member in chosen}
    counts = Counter(nodes=len(members), bad=len(bad))
    for group in form_groups([(member, member) for member in members]):
        table, rounds = play([member for member, _ in group], bad, choose)
        counts["rounds"] = max(counts["rounds"], rounds)
        for end in (end for at in range(len(group)) for end in table.ends_of(at)):
            healthy = [
                at for at, (member, _) in enumerate(group) if (member.node, int(end.adapter)) not in bad
            ]
            status = table.status(end)
            if end.member in healthy:
                counts["sound_blamed"] += int(status is AdapterStatus.BLAMED)
            elif status in (AdapterStatus.BLAMED, AdapterStatus.SWITCH):
                counts["named" if status is AdapterStatus.BLAMED else "laid_on_switch"] += 1
            elif status is AdapterStatus.WIDESPREAD:
                counts["most_pairs_failed"] += 1
            else:
                counts["missed" if _had_proven_partner(table, end, healthy) else "no_proven_partner"] += 1
    return counts


def measure() -> dict[str, float]:
    choose, total, rounds = random.Random(1), Counter[str](), 0
    for size in SIZES:
        for turn in range(20):
            members = [Member(node=f"n{at}", switch=f"s{at // 16}" if turn % 2 else "") for at in range(size)]
            counts = simulate(members, choose.choice((0.02, 0.1, 0.25)), choose)
            rounds = max(rounds, counts.pop("rounds"))
            total.update(counts)
    unnamed = ("laid_on_switch", "most_pairs_failed", "no_proven_partner", "missed")
    keys = ("nodes", "bad", "named", *unnamed, "sound_blamed")
    return {
        **{f"pairing_{key}": total[key] for key in keys},
        "pairing_named_percent": 100 * total["named"] / total["bad"],
        "pairing_most_rounds": rounds,
    }


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
