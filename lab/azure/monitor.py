"""Azure Monitor's autoscale settings, alert rules and action groups. They act only when a test asks them to."""

from __future__ import annotations

import math
import operator
import re
from dataclasses import dataclass, field
from statistics import fmean

import isodate

from lab.web import Response

from .account import GROUP, Json, MonitorError, ServiceError, not_found
from .endpoints import Endpoints
from .metrics import check_metric
from .rules import check_tags

INSIGHTS = "/providers/microsoft.insights/"
ON_CALL = f"{GROUP}{INSIGHTS}actiongroups/on-call"

_API_VERSIONS = {"autoscalesettings": "2022-10-01", "metricalerts": "2018-03-01", "actiongroups": "2023-01-01"}
_OPERATORS = {"GreaterThan": operator.gt, "LessThan": operator.lt}


@dataclass
class Monitor:
    endpoints: Endpoints
    resources: dict[str, Json] = field(default_factory=lambda: {ON_CALL.lower(): {"id": ON_CALL, "name": "on-call"}})

    def answer(self, method: str, path: str, query: dict[str, str], body: Json) -> Response:
        scope, _insights, rest = path.lower().partition(INSIGHTS)
        collection, _slash, name = rest.partition("/")
        if collection == "metrics":
            self._target(scope, not_found(scope))
            return Response.json(self.endpoints.metrics.answer(scope, query))
        if query["api-version"] != _API_VERSIONS.get(collection):
            raise ServiceError(400, "NoRegisteredProviderFound", f"{collection} has no API {query['api-version']}.")
        if not name:
            return Response.json({"value": [item for item in self.all(collection) if _is_in(scope, item)]})
        if method == "DELETE":
            return Response(200 if self.resources.pop(path.lower(), None) else 204)
        if method == "PUT":
            return Response.json(self.put(path, body))
        if path.lower() not in self.resources:
            raise not_found(path)
        return Response.json(self.resources[path.lower()])

    def all(self, collection: str) -> list[Json]:
        return [item for key, item in self.resources.items() if f"{INSIGHTS}{collection}/" in key]

    def put(self, path: str, body: Json) -> Json:
        name = path.rpartition("/")[2]
        if re.search(r"[*#&+:<>?@%{}\\]", name):
            raise MonitorError(400, "BadRequest", f"The name {name} is not valid.")
        check_tags(body)
        complete = self._setting if "/autoscalesettings/" in path.lower() else self._rule
        added = {"id": path.replace("Microsoft.Insights", "microsoft.insights"), "name": name}
        self.resources[path.lower()] = {"tags": {}, **body, **added, "properties": complete(path, body)}
        return self.resources[path.lower()]

    def scale_once(self) -> None:
        """One pass of the autoscaler. It changes the count that is read back, and starts no server."""
        for setting in (item["properties"] for item in self.all("autoscalesettings") if item["properties"]["enabled"]):
            sku, profile = (
                self._target(setting["targetResourceUri"], not_found("target"))["sku"],
                setting["profiles"][0],
            )
            count = sku["capacity"]
            proposals: dict[str, list[int]] = {"Increase": [], "Decrease": []}
            for rule in profile["rules"]:
                proposals[rule["scaleAction"]["direction"]].append(self._proposal(rule, count))
            # Any one rule scales out, and all must agree to scale in.
            grown = max(proposals["Increase"], default=count)
            wanted = grown if grown > count else max(proposals["Decrease"], default=count)
            sku["capacity"] = min(max(wanted, int(profile["capacity"]["minimum"])), int(profile["capacity"]["maximum"]))

    def firing(self) -> list[str]:
        """The names of the alert rules whose conditions hold now."""
        return [
            rule["name"]
            for rule in self.all("metricalerts")
            if rule["properties"]["enabled"]
            and all(self._alarms(rule["properties"], item) for item in rule["properties"]["criteria"]["allOf"])
        ]

    def _alarms(self, rule: Json, criterion: Json) -> bool:
        conditions = {item["name"].lower(): item["values"][0] for item in criterion.get("dimensions", [])}
        values = self._averages(rule["scopes"][0], criterion["metricName"], conditions, rule["windowSize"])
        return any(_OPERATORS[criterion["operator"]](value, criterion["threshold"]) for value in values)

    def _proposal(self, rule: Json, count: int) -> int:
        trigger, action = rule["metricTrigger"], rule["scaleAction"]
        values = self._averages(trigger["metricResourceUri"], trigger["metricName"], {}, trigger["timeWindow"])
        divisor = count if trigger["dividePerInstance"] else 1
        if not (values and _OPERATORS[trigger["operator"]](values[0] / divisor, trigger["threshold"])):
            return count
        step = math.ceil(int(action["value"]) * (count / 100 if action["type"] == "PercentChangeCount" else 1))
        return count + step if action["direction"] == "Increase" else count - step

    def _averages(self, resource: str, metric: str, conditions: dict[str, str], window: str) -> list[float]:
        metrics = self.endpoints.metrics
        found = metrics.series(resource, metric, conditions, "average", metrics.last_minutes(_minutes(window)))
        return [fmean(values.values()) for values in found.values()]

    def _target(self, path: str, missing: ServiceError) -> Json:
        for key, resource in self.endpoints.resources.items():
            if key.lower() == path.lower():
                return resource
        raise missing

    def _setting(self, path: str, body: Json) -> Json:
        properties, uri = body["properties"], body["properties"]["targetResourceUri"]
        target = self._target(uri, MonitorError(404, "TargetResourceNotFound", f"{uri} was not found."))
        if target["properties"].get("endpointComputeType") != "Managed":
            raise MonitorError(400, "TargetResourceNotSupported", f"Autoscale does not support {uri}.")
        for other in self.all("autoscalesettings"):
            same_target = other["properties"]["targetResourceUri"].lower() == uri.lower()
            if same_target and other["id"].lower() != path.lower():
                raise MonitorError(409, "SettingAlreadyExists", f"{uri} already has the setting {other['name']}.")
            if not same_target and other["id"].lower() == path.lower():
                raise MonitorError(400, "TargetResourceIdIsImmutable", "The target resource reference is immutable.")
        if not 1 <= len(properties["profiles"]) <= 20:
            raise MonitorError(400, "UnsupportedRequestContent", "A setting has from 1 to 20 profiles.")
        for profile in properties["profiles"]:
            _complete_profile(profile)
        return {"enabled": False, "notifications": [], "predictiveAutoscalePolicy": None, **properties}

    def _rule(self, _path: str, body: Json) -> Json:
        properties = body["properties"]
        frequency, window = _minutes(properties["evaluationFrequency"]), _minutes(properties["windowSize"])
        timed = frequency in (1, 5, 15, 30, 60) and window in (1, 5, 15, 30, 60, 360, 720, 1440) and frequency <= window
        if body["location"] != "global" or properties["severity"] not in range(5) or not timed:
            raise MonitorError(400, "BadRequest", "The location, severity, frequency or window is not valid.")
        [scope] = properties["scopes"]
        self._target(scope, MonitorError(400, "ResourceNotFound", f"The scope {scope} was not found."))
        for criterion in properties["criteria"]["allOf"]:
            dimensions = [item["name"] for item in criterion.get("dimensions", [])]
            check_metric(scope, criterion["metricName"], dimensions, criterion["timeAggregation"])
            criterion["threshold"] = float(criterion["threshold"])
        actions = [{"webHookProperties": {}, **action} for action in properties.get("actions", [])]
        return {**properties, "actions": actions, "lastUpdatedTime": "2026-01-01T00:00:00Z"}


def _is_in(scope: str, resource: Json) -> bool:
    return bool(resource["id"].lower().startswith(f"{scope}/"))


def _minutes(duration: str) -> int:
    return int(isodate.parse_duration(duration).total_seconds() // 60)


def _complete_profile(profile: Json) -> None:
    limits = [int(profile["capacity"][key]) for key in ("minimum", "default", "maximum")]
    if limits != sorted(limits) or len(profile["rules"]) > 10:
        raise MonitorError(400, "UnsupportedRequestContent", "The capacities are out of order, or rules exceed 10.")
    profile["capacity"] = {key: str(value) for key, value in profile["capacity"].items()}
    for rule in profile["rules"]:
        trigger, action = rule["metricTrigger"], rule["scaleAction"]
        dimensions = [item["DimensionName"] for item in trigger.get("dimensions", [])]
        check_metric(trigger["metricResourceUri"], trigger["metricName"], dimensions, trigger["statistic"])
        if min(_minutes(trigger["timeGrain"]), _minutes(action["cooldown"])) < 1 or _minutes(trigger["timeWindow"]) < 5:
            raise MonitorError(400, "UnsupportedRequestContent", "A grain, window or cooldown is too short.")
        defaults = {"metricNamespace": "", "dimensions": [], "dividePerInstance": False}
        rule["metricTrigger"] = {**defaults, **trigger, "threshold": float(trigger["threshold"])}
        action["value"] = str(action["value"])
