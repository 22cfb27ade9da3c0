"""The estimate against a real slurmctld, on generated queues. A first seed may be given as the argument."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from lab.slurm import judge
from lab.workspace import say

_QUEUES = 300
_FIRST_SEED = 200_000
_LEAST_EQUAL = 0.95


def rulings_of(version: str, first_seed: int) -> list[judge.Ruling]:
    with judge.sitting(version, "bench-estimate") as sitting:
        return sitting.rule_on_generated(_QUEUES, first_seed)


def report(version: str, rulings: Sequence[judge.Ruling]) -> bool:
    """Returns whether the targets are met."""
    low = [ruling for ruling in rulings if ruling.estimated < ruling.needed]
    high = [ruling for ruling in rulings if ruling.estimated > ruling.needed]
    equal = len(rulings) - len(low) - len(high)
    single, single_low = (sum(ruling.of_one_job for ruling in among) for among in (rulings, low))
    say(f"Slurm {version}: {equal} of {len(rulings)} queues equal, {equal / len(rulings):.1%}; at least 95%")
    say(f"Of {single} single jobs, {single_low} estimated too low; none may be")
    for title, rest in (("Too low", low), ("Too high", high)):
        say(f"{title}: {len(rest)}")
        for ruling in rest:
            say(f"  {ruling}")
    return equal >= _LEAST_EQUAL * len(rulings) and not single_low


def main() -> None:
    first_seed = int(sys.argv[1]) if sys.argv[1:] else _FIRST_SEED
    with ProcessPoolExecutor(len(judge.VERSIONS)) as pool:
        results = pool.map(partial(rulings_of, first_seed=first_seed), judge.VERSIONS)
        met = list(map(report, judge.VERSIONS, results))
    if not all(met):
        sys.exit("A target was missed")


if __name__ == "__main__":
    main()
