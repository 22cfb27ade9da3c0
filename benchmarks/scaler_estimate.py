"""The estimate against a real slurmctld, on generated queues. A first seed may be given as the argument."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from lab.slurm import comparison
from lab.workspace import say

_QUEUES = 300
_FIRST_SEED = 200_000
_MIN_SHARE_EQUAL = 0.95


def results_of(version: str, first_seed: int) -> list[comparison.Result]:
    with comparison.start_lab(version, "bench-estimate") as lab:
        return lab.compare_generated(_QUEUES, first_seed)


def report(version: str, results: Sequence[comparison.Result]) -> bool:
    """Returns whether the targets are met."""
    low = [result for result in results if result.estimated < result.needed]
    high = [result for result in results if result.estimated > result.needed]
    equal = len(results) - len(low) - len(high)
    single, single_low = (sum(result.of_one_job for result in among) for among in (results, low))
    say(f"Slurm {version}: {equal} of {len(results)} queues equal, {equal / len(results):.1%}; at least 95%")
    say(f"Of {single} single jobs, {single_low} estimated too low; none may be")
    for title, rest in (("Too low", low), ("Too high", high)):
        say(f"{title}: {len(rest)}")
        for result in rest:
            say(f"  {result}")
    return equal >= _MIN_SHARE_EQUAL * len(results) and not single_low


def main() -> None:
    first_seed = int(sys.argv[1]) if sys.argv[1:] else _FIRST_SEED
    with ProcessPoolExecutor(len(comparison.VERSIONS)) as pool:
        by_version = pool.map(partial(results_of, first_seed=first_seed), comparison.VERSIONS)
        met = list(map(report, comparison.VERSIONS, by_version))
    if not all(met):
        sys.exit("A target was missed")


if __name__ == "__main__":
    main()
