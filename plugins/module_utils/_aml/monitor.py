"""Azure Monitor's autoscale settings and alert rules: what a user declares, what exists, and how one is written.

They are resources of the resource group, so Azure does not delete them with their endpoint.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Optional
from urllib.parse import quote

from .._common.declared import Declared
from .._common.errors import RefusalError, ServiceError
from .._common.outcome import Outcome
from .arm import Arm
from .documents import Json, at, fingerprint, milliseconds
from .sizing import check_range

AUTOSCALE = "autoscalesettings"
ALERTS = "metricAlerts"

_API_VERSIONS = {AUTOSCALE: "2022-10-01", ALERTS: "2018-03-01", "actionGroups": "2023-01-01"}
_DURATIONS = ("timeGrain", "timeWindow", "cooldown", "windowSize", "evaluationFrequency")
_MAX_NAME = 64


@dataclass(frozen=True)
class Autoscale(Declared):
    min_instances: int
    max_instances: int

    def __post_init__(self) -> None:
        check_range("min_instances", self.min_instances, 1, 999)
        check_range("max_instances", self.max_instances, self.min_instances + 1, 1000)


@dataclass(frozen=True)
class Alerts(Declared):
    action_group: str
    max_errors_per_minute: Optional[float] = None
    max_p95_seconds: Optional[float] = None
    severity: int = 2

    def __post_init__(self) -> None:
        group = self.action_group.lower()
        is_id = group.startswith("/subscriptions/") and "/providers/microsoft.insights/actiongroups/" in group
        if not group.strip() or ("/" in group and not is_id):
            raise ValueError(f"action_group is {self.action_group!r}. Give an action group's name, or its whole ID.")
        check_range("max_errors_per_minute", self.max_errors_per_minute, 0, 10**7)
        check_range("max_p95_seconds", self.max_p95_seconds, 0.001, 300)
        check_range("severity", self.severity, 0, 4)


@dataclass(frozen=True)
class Monitored:
    """What Azure Monitor has for one endpoint. It is empty if the credentials may not look, and nothing is declared."""

    endpoint_id: str = ""
    location: str = ""
    settings: dict[str, Json] = field(default_factory=dict)  # by the deployment that each scales
    rules: dict[str, Json] = field(default_factory=dict)  # the alert rules that watch the endpoint, by lower-case ID

    def id_of(self, collection: str, name: str) -> str:
        return f"{self.endpoint_id.partition('/providers/')[0]}/providers/Microsoft.Insights/{collection}/{name}"

    def new_id(self, collection: str, purpose: str) -> str:
        """The digest keeps apart long names, and the endpoints of two workspaces in one resource group."""
        digest = fingerprint(self.endpoint_id.lower(), purpose)[:8]
        name = f"{self.endpoint_id.rpartition('/')[2]}-{purpose}"[: _MAX_NAME - len(digest) - 1]
        return self.id_of(collection, f"{name}-{digest}")

    def action_group(self, alerts: Alerts) -> str:
        return alerts.action_group if "/" in alerts.action_group else self.id_of("actionGroups", alerts.action_group)


@dataclass(frozen=True)
class Write:
    """One change to Azure Monitor. It does not depend on any other."""

    path: str
    body: Json | None  # None deletes
    text: str  # its line in `changes`
    before: str  # for --diff
    after: str
    deployment: str | None = None  # the one that an autoscale setting scales

    def apply(self, arm: Arm, outcome: Outcome, check_mode: bool) -> None:
        if not check_mode:
            try:
                arm.call("PUT" if self.body else "DELETE", _url(self.path), self.body)
            except ServiceError as error:
                if not error.refused:  # the write may have taken effect
                    outcome.changes.append(self.text)
                raise RefusalError(f"Could not {self.text}. {error}") from None
        outcome.changes.append(self.text)
        outcome.add_diff(self.path.rpartition("/")[2], self.before, self.after)


def read(arm: Arm, endpoint: str, autoscaled: bool, alerts: Alerts | None) -> Monitored:
    """`autoscaled` says whether a deployment of the endpoint declares `autoscale`."""
    found = Monitored(arm.workspace.path(endpoint), arm.location)
    endpoint_id, group = found.endpoint_id.lower(), arm.workspace.group
    # Somebody else's setting may have any name, and be in any resource group.
    for setting in _list(arm, AUTOSCALE, [arm.workspace.subscription, group], "autoscale" if autoscaled else None):
        parent, _, name = str(at(setting, "properties", "targetResourceUri")).lower().rpartition("/deployments/")
        if parent == endpoint_id:
            found.settings[name] = setting
    for rule in _list(arm, ALERTS, [group], "alerts" if alerts else None):
        if endpoint_id in map(str.lower, at(rule, "properties", "scopes") or []):
            found.rules[rule["id"].lower()] = rule
    if alerts:
        _require_action_group(arm, endpoint, found.action_group(alerts))
    return found


def has_all_of(live: Any, wanted: Any, key: str = "") -> bool:
    """Azure adds defaults, also inside lists, and has its own spelling of IDs and durations."""
    if isinstance(wanted, dict):
        return all(has_all_of(at(live, name), value, name) for name, value in wanted.items())
    if isinstance(wanted, list):
        return len(live or []) == len(wanted) and all(map(has_all_of, live or [], wanted))
    if not (isinstance(wanted, str) and isinstance(live, str)):
        return bool(live == wanted)
    return milliseconds(live) == milliseconds(wanted) if key in _DURATIONS else live.lower() == wanted.lower()


def _url(path: str) -> str:
    collection = path.lower().rpartition("/microsoft.insights/")[2].partition("/")[0]
    version = next(version for name, version in _API_VERSIONS.items() if name.lower() == collection)
    return f"{quote(path)}?api-version={version}"


def _list(arm: Arm, collection: str, scopes: list[str], needed_for: str | None) -> list[Json]:
    """From the first scope that the credentials may read."""
    for scope in scopes:
        try:
            return list(arm.list(_url(f"{scope}/providers/Microsoft.Insights/{collection}")))
        except ServiceError as error:
            if error.code == "MissingSubscriptionRegistration":  # the subscription has never used Azure Monitor
                return []
            if error.status != 403:
                raise
    if needed_for:
        raise RefusalError(
            f"`{needed_for}` needs Azure Monitor, which these credentials may not read. Allow the actions read, write "
            f"and delete of Microsoft.Insights/{collection} on the resource group {arm.workspace.resource_group}."
        )
    return []


def _require_action_group(arm: Arm, endpoint: str, path: str) -> None:
    if arm.get(_url(path)) is None:
        raise RefusalError(
            f"{endpoint}: The action group {path} does not exist, so nobody would get the alerts. Correct "
            "alerts.action_group. For a group in another resource group, give its whole ID."
        )
