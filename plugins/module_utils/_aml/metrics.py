"""Reads Azure Monitor's metrics of a managed endpoint, minute by minute. Times are seconds since the epoch.

Data arrives some minutes late. A minute without data is left out, because no data does not mean no errors.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from statistics import fmean
from urllib.parse import quote, urlencode

from .._common.errors import ServiceError
from .arm import Arm
from .documents import at, milliseconds

_API_VERSION = "2023-10-01"
_MAX_SERIES = 1000  # with a filter, Azure gives only 10 unless it is asked for more

_Span = tuple[float, float]


@dataclass(frozen=True)
class RequestMinute:
    start: float
    end: float
    by_status: dict[int, int]
    p95_seconds: float | None  # of all answers, as the latency has no status


@dataclass(frozen=True)
class UsageMinute:
    start: float
    end: float
    cpu_percent: float  # the average of the instances
    memory_percent: float  # the most that any instance used


def requests(arm: Arm, endpoint: str, deployment: str | None, start: float, end: float) -> list[RequestMinute]:
    """The minutes that overlap the span, oldest first. Without a deployment, they are of the whole endpoint."""
    path, span = arm.workspace.path(endpoint), (start, end)
    only = ["deployment eq '{}'".format(deployment.replace("'", "''"))] if deployment else []
    counts: dict[_Span, Counter[int]] = defaultdict(Counter)
    for minute, status, count in _points(arm, path, "RequestsPerMinute", "average", span, [*only, "statusCode eq '*'"]):
        counts[minute][int(status) if status.isdecimal() else 0] += round(count)
    latencies = _points(arm, path, "RequestLatency_P95", "average", span, only)
    p95 = {minute: ms / 1000 for minute, _dimension, ms in latencies}
    return [RequestMinute(*minute, dict(+counts[minute]), p95.get(minute)) for minute in sorted(counts)]


def by_status(minutes: Iterable[RequestMinute]) -> Counter[int]:
    return sum((Counter(minute.by_status) for minute in minutes), Counter())


def usage(arm: Arm, endpoint: str, deployment: str, start: float, end: float) -> list[UsageMinute]:
    """The minutes that overlap the span, oldest first."""

    def of_each_instance(metric: str, aggregation: str) -> dict[_Span, list[float]]:
        path, values = arm.workspace.path(endpoint, deployment), defaultdict(list)
        for minute, _instance, value in _points(arm, path, metric, aggregation, (start, end), ["instanceId eq '*'"]):
            values[minute].append(value)
        return values

    cpu = of_each_instance("CpuUtilizationPercentage", "average")
    memory = of_each_instance("CpuMemoryUtilizationPercentage", "maximum")
    return [UsageMinute(*minute, fmean(cpu[minute]), max(memory[minute])) for minute in sorted(cpu.keys() & memory)]


def _points(
    arm: Arm, path: str, metric: str, aggregation: str, span: _Span, conditions: list[str]
) -> Iterator[tuple[_Span, str, float]]:
    """Each minute with data, the value of the dimension that a condition splits by with `*`, and the metric's value."""
    import isodate

    times = (datetime.fromtimestamp(moment, timezone.utc).strftime("%Y-%m-%dT%H:%M:%S.%fZ") for moment in span)
    query = {"metricnames": metric, "aggregation": aggregation, "timespan": "/".join(times), "interval": "PT1M"}
    if conditions:
        query.update({"$filter": " and ".join(conditions), "top": str(_MAX_SERIES)})
    encoded = urlencode({**query, "api-version": _API_VERSION}, quote_via=quote)
    try:
        reply = arm.call("GET", f"{path}/providers/Microsoft.Insights/metrics?{encoded}")
    except ServiceError as error:
        if error.status != 403:
            raise
        fix = "Allow the action Microsoft.Insights/metrics/read on the workspace."
        raise ServiceError(f"These credentials may not read Azure Monitor's metrics. {fix}", 403) from None
    length = milliseconds(reply.get("interval") or "PT1M") / 1000
    split_by = {condition.split()[0].lower() for condition in conditions if condition.endswith("'*'")}
    for result in reply["value"]:
        if (code := result.get("errorCode") or "Success") != "Success":  # it comes with HTTP 200
            raise ServiceError(f"Azure Monitor could not read {metric}: {code}: {result.get('errorMessage')}")
        for series in result.get("timeseries") or []:
            labels = series.get("metadatavalues") or []
            label = next((item["value"] for item in labels if at(item, "name", "value").lower() in split_by), "")
            for point in series.get("data") or []:
                if point.get(aggregation) is not None:
                    begins = isodate.parse_datetime(point["timeStamp"]).timestamp()
                    yield (begins, begins + length), label, point[aggregation]
