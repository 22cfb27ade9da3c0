"""Azure Monitor's metrics, made from the requests that were scored and from the servers' CPU and memory."""

from __future__ import annotations

import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from statistics import fmean

import isodate

from .account import ENDPOINTS, Json, MonitorError

_LATENCIES = {"RequestLatency": 0, **{f"RequestLatency_P{percent}": percent for percent in (50, 90, 95, 99)}}
_USAGE = ("CpuUtilizationPercentage", "CpuMemoryUtilizationPercentage")
_AGGREGATIONS: dict[str, Callable[[list[float]], float]] = {"average": fmean, "minimum": min, "maximum": max}
_DEFAULT_TOP = 10


@dataclass(frozen=True)
class _Sample:
    at: float
    value: float
    dimensions: dict[str, str]  # by lower-case name


def check_metric(resource: str, name: str, dimensions: list[str], aggregation: str) -> None:
    """As Microsoft's lists of supported metrics have them."""
    if "/deployments/" in resource.lower():
        known = {"RequestsPerMinute": ["envoy_response_code"], **{name: [] for name in _LATENCIES}}
        known |= {name: ["instanceid"] for name in _USAGE}
    else:
        known = {"RequestsPerMinute": ["deployment", "statuscode", "statuscodeclass", "modelstatuscode"]}
        known |= {name: ["deployment"] for name in _LATENCIES}
    if name not in known:
        cause = f"provider: Microsoft.MachineLearningServices, metric: {name}, Valid metrics: {','.join(known)}"
        raise MonitorError(400, "BadRequest", f"Failed to find metric configuration for {cause}")
    if unknown := {dimension.lower() for dimension in dimensions} - set(known[name]):
        raise MonitorError(400, "BadRequest", f"Metric: {name} does not support the dimensions {sorted(unknown)}.")
    if aggregation.lower() not in (_AGGREGATIONS if name in _USAGE else ["average"]):
        raise MonitorError(400, "BadRequest", f"Metric: {name} does not support the aggregation {aggregation}.")


def _from_environment(variable: str, default: float) -> Callable[[], float]:
    return lambda: float(os.environ.get(variable, default))


@dataclass
class Metrics:
    # In seconds. A reply gives the minute's length as its interval. A minute's data shows `delay` after its end.
    minute: float = field(default_factory=_from_environment("LAB_AZURE_MINUTE", 60))
    delay: float = field(default_factory=_from_environment("LAB_AZURE_DELAY", 120))
    clock: Callable[[], float] = time.time
    _samples: dict[tuple[str, str], list[_Sample]] = field(default_factory=dict)  # by resource and kind

    def add_requests(
        self,
        endpoint: str,
        deployment: str,
        status: int,
        seconds: float = 0.1,
        count: int = 1,
        at: float | None = None,
        model_status: int | None = None,
    ) -> None:
        path, moment = f"{ENDPOINTS}/{endpoint}", self.clock() if at is None else at
        labels = {"deployment": deployment, "statuscode": str(status), "statuscodeclass": f"{status // 100}xx"}
        labels |= {"modelstatuscode": str(model_status or ""), "envoy_response_code": str(status)}
        for resource in (path, f"{path}/deployments/{deployment}"):
            self._of(resource, "requests").extend([_Sample(moment, 1000 * seconds, labels)] * count)

    def add_usage(self, path: str, instance: str, cpu: float, memory: float, at: float | None = None) -> None:
        """In percent of the instance."""
        moment = self.clock() if at is None else at
        for name, value in zip(_USAGE, (cpu, memory)):
            self._of(path, name).append(_Sample(moment, value, {"instanceid": instance}))

    def answer(self, resource: str, query: dict[str, str]) -> Json:
        if query["api-version"] not in ("2018-01-01", "2023-10-01", "2024-02-01"):
            raise MonitorError(400, "InvalidApiVersionParameter", f"The api-version {query['api-version']} is invalid.")
        names, aggregation = query["metricnames"].split(","), query.get("aggregation", "average").lower()
        start, end = (isodate.parse_datetime(text).timestamp() for text in query["timespan"].split("/"))
        if len(names) > 20 or start >= end or query.get("interval", "PT1M") != "PT1M":
            raise MonitorError(400, "BadRequest", "Ask for up to 20 metrics, over a timespan, with the interval PT1M.")
        conditions = _conditions(query.get("$filter"))
        minutes = range(math.floor(start / self.minute), math.ceil(end / self.minute))
        results = []
        for name in names:
            check_metric(resource, name, list(conditions), aggregation)
            found = self.series(resource, name, conditions, aggregation, minutes)
            timeseries = [
                {
                    "metadatavalues": [{"name": {"value": key}, "value": text} for key, text in zip(conditions, texts)],
                    "data": [self._point(number, aggregation, values.get(number)) for number in minutes],
                }
                for texts, values in list(found.items())[: int(query.get("top", _DEFAULT_TOP))]
            ]
            results.append({"name": {"value": name}, "timeseries": timeseries, "errorCode": "Success"})
        interval = isodate.duration_isoformat(timedelta(seconds=self.minute))
        return {"timespan": query["timespan"], "interval": interval, "value": results}

    def series(
        self, resource: str, name: str, conditions: dict[str, str], aggregation: str, minutes: range
    ) -> dict[tuple[str, ...], dict[int, float]]:
        """For each combination of the conditions' dimensions, the value in each minute that has data."""
        published = self.last_minutes(1).stop
        grouped: dict[tuple[str, ...], dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
        for sample in list(self._of(resource, name if name in _USAGE else "requests")):
            number, texts = math.floor(sample.at / self.minute), tuple(sample.dimensions[key] for key in conditions)
            matches = all(wanted.lower() in ("*", text.lower()) for wanted, text in zip(conditions.values(), texts))
            if matches and number in minutes and number < published:
                grouped[texts][number].append(sample.value)
        return {
            texts: {number: _aggregate(name, aggregation, values) for number, values in by_minute.items()}
            for texts, by_minute in grouped.items()
        }

    def last_minutes(self, count: int) -> range:
        """The numbers of the latest minutes whose data has arrived."""
        published = math.floor((self.clock() - self.delay) / self.minute)
        return range(published - count, published)

    def _of(self, resource: str, kind: str) -> list[_Sample]:
        return self._samples.setdefault((resource.lower(), kind), [])

    def _point(self, number: int, aggregation: str, value: float | None) -> Json:
        stamp = datetime.fromtimestamp(number * self.minute, timezone.utc).isoformat().replace("+00:00", "Z")
        return {"timeStamp": stamp} if value is None else {"timeStamp": stamp, aggregation: value}


def _conditions(text: str | None) -> dict[str, str]:
    conditions = {}
    for condition in text.split(" and ") if text else ():
        if not (found := re.fullmatch(r"(\w+) eq '((?:[^']|'')*)'", condition)):
            raise MonitorError(400, "BadRequest", f"The $filter is not valid at {condition}.")
        conditions[found[1].lower()] = found[2].replace("''", "'")
    return conditions


def _aggregate(name: str, aggregation: str, values: list[float]) -> float:
    if name == "RequestsPerMinute":
        return float(len(values))
    if percent := _LATENCIES.get(name):
        return sorted(values)[math.ceil(percent * len(values) / 100) - 1]
    return _AGGREGATIONS[aggregation](values)
