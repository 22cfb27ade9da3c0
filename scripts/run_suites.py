"""`run_suites.py TARGET... [--alone TARGET...]`: makes the targets side by side, and ends with what failed.

Slurm, systemd and Kubernetes have time limits of their own, which a crowded machine can pass. So a suite
that fails beside others is made once more by itself. That second result counts, and the first is still shown.
"""

from __future__ import annotations

import argparse
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

_AT_A_TIME = 3  # the labs mostly wait
_LOGS = Path(".ansible/suites")
_TELLING = re.compile(r"(FAILED|ERROR) \S+::|fatal: |\*\*\* |(?<!\S)E   ")


class Result(NamedTuple):
    target: str
    passed: bool
    log: Path


def make(target: str, attempt: str = "") -> Result:
    log, started = _LOGS / f"{target}{attempt}.log", time.monotonic()
    print(f"started {target}{attempt}, into {log}", flush=True)
    with log.open("wb") as output:
        done = subprocess.run(["make", target], stdin=subprocess.DEVNULL, stdout=output, stderr=output, check=False)
    details = log.read_text(errors="replace") if done.returncode else ""
    verdict = "FAILED " if done.returncode else "passed "
    print(f"{details}{verdict} {target}{attempt} in {time.monotonic() - started:.0f} s", flush=True)
    return Result(target, not done.returncode, log)


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("together", nargs="+")
    parser.add_argument("--alone", nargs="+", default=[])
    arguments = parser.parse_args()
    _LOGS.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor(_AT_A_TIME) as pool:
        results = list(pool.map(make, arguments.together))
    results += map(make, arguments.alone)
    crowded = [each.target for each in results if not each.passed and each.target in arguments.together]
    results += [make(target, "-again") for target in crowded]

    final = {result.target: result.passed for result in results}
    for result in [result for result in results if not result.passed]:
        print(f"\n{result.target} {'passed by itself, after this' if final[result.target] else 'FAILED'}:")
        lines = result.log.read_text(errors="replace").splitlines()
        for line in [line for line in lines if _TELLING.search(line)][-15:]:
            print(f"  {line[:400]}")
    print(f"\n{sum(final.values())} of {len(final)} suites passed")
    return 0 if all(final.values()) else 1


if __name__ == "__main__":
    sys.exit(main())
