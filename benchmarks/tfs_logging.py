"""What the prediction logger costs a call: `python -m benchmarks.tfs_logging`, as root."""

from __future__ import annotations

import json
import sys
import tempfile
from pathlib import Path

from lab.tfs import images

TARGET = 1.5


def main() -> int:
    source = Path(__file__).resolve().with_suffix(".cc")
    with tempfile.TemporaryDirectory() as scratch, images.workbench(Path(scratch)) as execute:
        execute(*images.COMPILER, "-O2", source, *images.LIBRARIES, "-o", "benchmark")
        rows = [json.loads(line) for line in execute("./benchmark").splitlines()]
    print(
        "| Threads | Bare sampler | Call that is not sampled | Ratio | Sampled call, 100 floats |\n" + "|---" * 5 + "|"
    )
    for row in rows:
        row["ratio"] = row["unsampled"] / row["bare"]
        row["sampled"] /= 1000
        print("| {threads} | {bare:.1f} ns | {unsampled:.1f} ns | {ratio:.2f} | {sampled:.0f} µs |".format(**row))
    met = all(row["ratio"] <= TARGET for row in rows)
    print(f"The target, a ratio of at most {TARGET}, is {'met' if met else 'MISSED'}.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
