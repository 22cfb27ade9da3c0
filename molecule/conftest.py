"""Suites run side by side and say a lot, so each failure is also kept for `make test` to repeat at its end."""

import os
from pathlib import Path

FAILURES = Path(__file__).resolve().parent.parent / ".ansible" / "failures"


def pytest_runtest_logreport(report):
    if report.failed:
        FAILURES.mkdir(parents=True, exist_ok=True)
        with (FAILURES / os.environ.get("LAB_NAME", "molecule")).open("a", encoding="utf-8") as file:
            crash = getattr(report.longrepr, "reprcrash", report.longrepr)
            print(f"FAILED {report.nodeid} ({report.when}): {str(crash)[-1500:]}", file=file)
