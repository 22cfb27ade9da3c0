"""Reads, plans and applies each endpoint by itself. One that is refused, or holds a canary, delays no other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from .._common.errors import RefusalError
from .._common.failures import Failures
from .._common.outcome import Outcome
from . import capacity, planner, reader
from .arm import Arm
from .assets import Assets
from .canary import Clock, Pause
from .declared import Endpoint
from .executor import Executor
from .writer import Writer

RETRY_VARIABLE = "aml_endpoint_retry_failed"


def converge(
    arm: Arm,
    endpoints: list[Endpoint],
    failures: Failures,
    check_mode: bool,
    refusals: Sequence[str] = (),
    wait_for_canary: bool = True,
    clock: Clock | None = None,
    site: str = "",
) -> Outcome:
    """`refusals` are those of the endpoints that could not be parsed."""
    clock, assets, problems = clock or Clock(), Assets(arm), list(refusals)
    outcome = Outcome(details={"capacity": {}, "summary": [], "gates": {}, "canaries": {}})
    running = {
        endpoint.name: _converge(
            endpoint, Executor(Writer(arm, assets, outcome, endpoint.name, check_mode, site), failures, clock, problems)
        )
        for endpoint in endpoints
    }
    with outcome.reported_on_failure():
        pauses = _advance(running, problems)
        while pauses and wait_for_canary:
            clock.sleep(min(pause.seconds for pause in pauses.values()))
            pauses = _advance({name: running[name] for name in pauses}, problems)
        outcome.details["canaries"] = {name: pause.reason for name, pause in pauses.items()}
        outcome.warnings += [f"{pause.reason} A later run continues it." for pause in pauses.values()]
        if problems:
            raise RefusalError("\n".join(problems))
    return outcome


def _advance(running: dict[str, Iterator[Pause]], problems: list[str]) -> dict[str, Pause]:
    """Lets each endpoint go on until it is finished, has failed, or has to wait."""
    pauses = {}
    for name, steps in running.items():
        try:
            if pause := next(steps, None):
                pauses[name] = pause
        except (RefusalError, OSError) as error:
            problems.append(str(error) if name in str(error) else f"{name}: {error}")
    return pauses


def _converge(endpoint: Endpoint, executor: Executor) -> Iterator[Pause]:
    writer, outcome = executor.writer, executor.writer.outcome
    snapshot = reader.read(writer.arm, writer.assets, endpoint, wait=not writer.check_mode, site=writer.site)
    plan = planner.plan(snapshot)
    outcome.details["capacity"][endpoint.name] = plan.capacity
    outcome.details["summary"] += [
        capacity.describe(f"{endpoint.name}/{key}", one) for key, one in plan.capacity.items()
    ]
    outcome.warnings += [*plan.warnings, *reader.busy(snapshot)]
    yield from executor.apply(plan)
