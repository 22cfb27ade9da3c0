"""What a user declares: the keys of the `az ml` files, and the role's own. The inventory overrides the file."""

from __future__ import annotations

import dataclasses
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Optional, TypeVar

from .._common.declared import Declared, parse
from .._common.errors import RefusalError
from . import yaml_file
from .documents import SITE_TAG, WORKER_VARIABLES, Json, at, combine, compact, shares
from .load_check import LoadCheck
from .monitor import Alerts, Autoscale
from .sizing import Load, check_range

AUTH_MODES = {"key": "Key", "amltoken": "AMLToken", "aadtoken": "AADToken"}
IDENTITY_TYPES = {"systemassigned": "SystemAssigned", "userassigned": "UserAssigned"}

_NAME = re.compile(r"(?=.{3,32}\Z)[A-Za-z][A-Za-z0-9]*(-[A-Za-z0-9]+)*")
# A file may have these, for instance if `az ml ... show` wrote it. They are not settings.
_IGNORED_IN_FILES = (
    *("$schema", "id", "endpoint_name", "location", "kind"),
    *("provisioning_state", "creation_context", "scoring_uri", "openapi_uri"),
)
_TUNING_KEYS = (
    *("name", "state", "file", "type", "request_settings", "environment_variables", "instance_count"),
    *("load", "max_instances", "autoscale", "server", "gate", "prove"),
)
# What the role records. A file that was exported meanwhile has them too.
_OWN_TAGS = ("mlfleet-canary-", "mlfleet-failed-", "mlfleet-proof-", "mlfleet-trusted-", SITE_TAG)


def normalized(choice: str) -> str:
    """`az ml` takes `aml_token` and `AMLToken` alike."""
    return choice.lower().replace("_", "")


def as_text(values: dict[str, Any]) -> dict[str, str | None]:
    """ARM takes only text for tags and variables. None removes the tag or variable."""
    texts = {key: str(value).lower() if isinstance(value, bool) else str(value) for key, value in values.items()}
    return {key: None if values[key] is None else text for key, text in texts.items()}


@dataclass(frozen=True)
class _Resource(Declared):
    name: str
    state: Literal["present", "absent"] = "present"
    file: Optional[str] = None
    description: Optional[str] = None
    tags: dict[str, Any] = field(default_factory=dict)
    properties: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not _NAME.fullmatch(self.name):
            raise ValueError(f"name is {self.name!r}. Use 3 to 32 letters, digits and single hyphens, a letter first.")
        object.__setattr__(self, "name", self.name.lower())  # as Azure does
        object.__setattr__(
            self, "tags", {key: text for key, text in self.tags.items() if not key.startswith(_OWN_TAGS)}
        )


@dataclass(frozen=True)
class RequestSettings(Declared):
    max_concurrent_requests_per_instance: Optional[int] = None
    request_timeout_ms: Optional[int] = None
    max_queue_wait_ms: Optional[int] = None

    def __post_init__(self) -> None:
        check_range("max_concurrent_requests_per_instance", self.max_concurrent_requests_per_instance, 1, 2**31 - 1)
        check_range("max_queue_wait_ms", self.max_queue_wait_ms, 0, 300_000)


@dataclass(frozen=True)
class Deployment(_Resource):
    request_settings: RequestSettings = field(default_factory=RequestSettings)
    environment_variables: dict[str, Any] = field(default_factory=dict)
    instance_count: Optional[int] = None
    load: Optional[Load] = None
    max_instances: Optional[int] = None
    autoscale: Optional[Autoscale] = None
    server: Optional[Literal["azureml", "promptflow", "other"]] = None
    gate: Optional[LoadCheck] = None
    prove: bool = True
    type: Optional[str] = None
    instance_type: Optional[str] = None
    # azure-ai-ml checks what is inside these.
    model: Any = None
    environment: Any = None
    code_configuration: Any = None
    scale_settings: Any = None
    resources: Any = None
    liveness_probe: Any = None
    readiness_probe: Any = None
    data_collector: Any = None
    app_insights_enabled: Any = None
    model_mount_path: Any = None
    egress_public_network_access: Any = None
    private_network_connection: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        check_range("instance_count", self.instance_count, 1, 10_000)
        check_range("max_instances", self.max_instances, self.instance_count or 1, 10_000)
        if self.max_instances and not self.load:
            raise ValueError("max_instances works only with `load`. Add `load`, or use instance_count instead.")
        if self.autoscale and not self.load:
            raise ValueError("`autoscale` makes its rules from `load`. Add `load`.")
        if self.autoscale and self.max_instances:
            raise ValueError("Set either `autoscale` or max_instances. Remove one.")
        for name, value in self.environment_variables.items():
            if isinstance(value, (dict, list)):
                raise ValueError(f"environment_variables.{name} must be text. Put its value in quotes.")
            if name in WORKER_VARIABLES.values() and value is not None and not re.fullmatch(r"[1-9]\d*", str(value)):
                raise ValueError(f"environment_variables.{name} is {value!r}. Use a whole number from 1 up.")
        sets_workers = self.environment_variables.keys() & WORKER_VARIABLES.values()
        if self.load and (sets_workers or self.request_settings.max_concurrent_requests_per_instance):
            raise ValueError(
                "`load` already sets max_concurrent_requests_per_instance and the worker count. Remove your values. "
                "To choose the number yourself, set load.workers_per_instance."
            )

    @property
    def definition(self) -> Json:
        """The declared keys other than those for tuning. Only these need azure-ai-ml."""
        values = {item.name: getattr(self, item.name) for item in dataclasses.fields(self)}
        return {key: value for key, value in values.items() if key not in _TUNING_KEYS and value not in (None, {})}


@dataclass(frozen=True)
class AssignedIdentity(Declared):
    resource_id: str


@dataclass(frozen=True)
class Identity(Declared):
    type: str
    user_assigned_identities: list[AssignedIdentity] = field(default_factory=list)

    def __post_init__(self) -> None:
        if normalized(self.type) != ("userassigned" if self.user_assigned_identities else "systemassigned"):
            raise ValueError("Set type: system_assigned alone, or type: user_assigned with user_assigned_identities.")


@dataclass(frozen=True)
class Canary(Declared):
    steps: list[int] = field(default_factory=lambda: [10, 50])
    hold_seconds: float = 600
    max_error_rate: Any = "1%"
    max_p95_seconds: Optional[float] = None
    min_requests: int = 10
    wait_for_data_seconds: float = 900

    def __post_init__(self) -> None:
        if not self.steps or self.steps != sorted(set(self.steps)) or not 1 <= self.steps[0] <= self.steps[-1] <= 100:
            raise ValueError(f"steps is {self.steps}. Give rising percentages from 1 to 100, such as [10, 50].")
        if not re.fullmatch(r"0|\d{1,2}(\.\d+)? ?%", str(self.max_error_rate)):
            raise ValueError(f"max_error_rate is {self.max_error_rate!r}. Give a percentage below 100, such as 1%.")
        check_range("hold_seconds", self.hold_seconds, 1, 86_400)
        check_range("max_p95_seconds", self.max_p95_seconds, 0.001, 300)
        check_range("min_requests", self.min_requests, 1, 10**9)
        check_range("wait_for_data_seconds", self.wait_for_data_seconds, 1, 86_400)

    @property
    def error_share(self) -> float:
        return float(str(self.max_error_rate).rstrip(" %")) / 100


@dataclass(frozen=True)
class Endpoint(_Resource):
    adopt: bool = False
    auth_mode: Optional[str] = None
    compute: Optional[str] = None
    identity: Optional[Identity] = None
    public_network_access: Optional[str] = None
    traffic: Optional[dict[str, int]] = None
    mirror_traffic: Optional[dict[str, int]] = None
    canary: Optional[Canary] = None
    alerts: Optional[Alerts] = None
    deployments: list[Any] = field(default_factory=list)  # each a Deployment, once its own file is read

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.auth_mode is not None and normalized(self.auth_mode) not in AUTH_MODES:
            raise ValueError(f"auth_mode is {self.auth_mode!r}. Use key, aml_token or aad_token.")
        if (self.public_network_access or "enabled").lower() not in ("enabled", "disabled"):
            raise ValueError(f"public_network_access is {self.public_network_access!r}. Use enabled or disabled.")
        for name, share in (self.traffic or {}).items():
            check_range(f"traffic.{name}", share, 0, 100)
        for name, share in (self.mirror_traffic or {}).items():
            check_range(f"mirror_traffic.{name}", share, 0, 50)
        if (total := sum(shares(self.traffic).values())) not in (0, 100):
            raise ValueError(f"traffic adds up to {total}. Make it add up to 100, or to 0 to go offline.")
        if len(shares(self.mirror_traffic)) > 1:
            raise ValueError("mirror_traffic names several deployments, but Azure mirrors to only one. Keep one.")


R = TypeVar("R", Endpoint, Deployment)


def parse_each(entries: list[Any]) -> tuple[list[Endpoint], list[str]]:
    """The endpoints that are valid, and the reasons why the others are not."""
    endpoints, names, refusals = [], [], []
    for index, entry in enumerate(entries):
        name = str(at(entry, "name") or "").lower()
        try:
            endpoint = _parse_with_file(Endpoint, entry, f"endpoints[{index}]")
            name = endpoint.name
            endpoints.append(_with_deployments(endpoint, f"endpoints[{index}].deployments"))
        except (RefusalError, OSError) as refusal:
            refusals.append(f"{name}: {refusal}" if name else str(refusal))
        names.append(name)
    repeated = _repeated(list(filter(None, names)), "endpoints")
    return [endpoint for endpoint in endpoints if endpoint.name not in repeated], [*refusals, *repeated.values()]


def parse_endpoints(entries: list[Any]) -> list[Endpoint]:
    endpoints, refusals = parse_each(entries)
    if refusals:
        raise RefusalError("\n".join(refusals))
    return endpoints


def _with_deployments(endpoint: Endpoint, variable: str) -> Endpoint:
    deployments = [
        _parse_with_file(Deployment, item, f"{variable}[{position}]")
        for position, item in enumerate(endpoint.deployments)
        if endpoint.state == "present"
    ]
    if repeated := _repeated([deployment.name for deployment in deployments], variable):
        raise RefusalError("\n".join(repeated.values()))
    for deployment in deployments:
        if deployment.gate and deployment.state == "present":
            deployment.gate.check_files()
    return dataclasses.replace(endpoint, deployments=deployments)


def _parse_with_file(kind: type[R], entry: Any, variable: str) -> R:
    if not isinstance(entry, dict):
        return parse(kind, entry, variable)
    entry = compact(entry)
    # The file of a resource that is to be deleted may be gone already.
    if not isinstance(entry.get("file"), str) or (entry.get("state") == "absent" and "name" in entry):
        return _parse(kind, entry, variable)
    path = Path(entry["file"]).expanduser().absolute()
    written = {key: value for key, value in compact(yaml_file.read(path)).items() if key not in _IGNORED_IN_FILES}
    if "load" in entry:
        _drop(written.get("request_settings"), "max_concurrent_requests_per_instance")
        _drop(written.get("environment_variables"), *WORKER_VARIABLES.values())
    merged = combine(written, entry, whole=("traffic", "mirror_traffic", "identity", "scale_settings"))
    yaml_file.refuse_placeholders(path, {key: merged[key] for key in written})
    try:
        return _parse(kind, {**merged, "file": str(path)}, variable)
    except RefusalError as refusal:
        raise RefusalError(f"{refusal} (The setting is in the inventory or in {path}.)") from None


def _parse(kind: type[R], entry: Json, variable: str) -> R:
    if isinstance(entry.get("environment_variables"), str):  # `parse` would quote it, and it may hold a secret
        raise RefusalError(f"{variable}.environment_variables must be a dictionary. Write each as NAME: value.")
    return parse(kind, entry, variable)


def _drop(section: object, *keys: str) -> None:
    for key in keys:
        if isinstance(section, dict):
            section.pop(key, None)


def _repeated(names: list[str], variable: str) -> dict[str, str]:
    """By name, why it is refused."""
    return {
        name: f"{variable} has the name {name} {count} times. Keep only one entry with that name."
        for name, count in Counter(names).items()
        if count > 1
    }
