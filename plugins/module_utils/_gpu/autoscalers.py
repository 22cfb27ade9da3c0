"""An entry of gpu_monitoring_autoscalers, and the HPA that it stands for."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from .._common.declared import Declared
from . import targets as target_parser
from .catalog import DCGM, Source, SourceName
from .objects import Manifest, require_name
from .targets import Target

_KINDS = {"deployment": "Deployment", "deploy": "Deployment", "statefulset": "StatefulSet", "sts": "StatefulSet"}

# A GPU pod takes minutes to pull its image and load its model, and a card given back may not be had again.
# So each step up gets time to take effect, and steps down are late and small.
DEFAULT_BEHAVIOR = {
    "scaleUp": {
        "stabilizationWindowSeconds": 30,
        "selectPolicy": "Max",
        "policies": [
            {"type": "Pods", "value": 2, "periodSeconds": 120},
            {"type": "Percent", "value": 100, "periodSeconds": 120},
        ],
    },
    "scaleDown": {
        "stabilizationWindowSeconds": 600,
        "selectPolicy": "Max",
        "policies": [{"type": "Pods", "value": 1, "periodSeconds": 120}],
    },
}


# `behavior` is written as in an HPA's own YAML, so that it can be pasted.
@dataclass(frozen=True)
class Policy(Declared):
    type: Literal["Pods", "Percent"]
    value: int
    periodSeconds: int  # noqa: N815


@dataclass(frozen=True)
class Direction(Declared):
    stabilizationWindowSeconds: int | None = None  # noqa: N815
    selectPolicy: Literal["Max", "Min", "Disabled"] | None = None  # noqa: N815
    policies: list[Policy] | None = None


@dataclass(frozen=True)
class Behavior(Declared):
    scaleUp: Direction = field(default_factory=Direction)  # noqa: N815
    scaleDown: Direction = field(default_factory=Direction)  # noqa: N815


@dataclass(frozen=True)
class Autoscaler(Declared):
    workload: str
    max_replicas: int
    targets: dict[str, Any]
    namespace: str = "default"
    min_replicas: int = 1
    name: str | None = None
    source: SourceName | None = None
    labels: dict[str, str] = field(default_factory=dict)
    behavior: Behavior = field(default_factory=Behavior)
    adopt: bool = False

    def __post_init__(self) -> None:
        if not re.fullmatch(rf"(?i:{'|'.join(_KINDS)})/[^/]+", self.workload):
            raise ValueError(f"workload is {self.workload!r}; write Deployment/NAME or StatefulSet/NAME")
        for key, value in (("workload", self.workload_name), ("namespace", self.namespace), ("name", self.hpa_name)):
            require_name(key, value)
        if not 1 <= self.min_replicas <= self.max_replicas:
            raise ValueError(
                f"min_replicas is {self.min_replicas} and max_replicas {self.max_replicas}; "
                "the first must be at least 1, and the second at least the first"
            )
        if not self.targets:
            raise ValueError(
                "targets is empty, which Kubernetes takes for CPU at 80%; add one, as gpu_utilization: 70%"
            )
        self.parsed_targets(DCGM)  # what is valid is the same for every source

    @property
    def kind(self) -> str:
        return _KINDS[self.workload.partition("/")[0].lower()]

    @property
    def workload_name(self) -> str:
        return self.workload.partition("/")[2]

    @property
    def hpa_name(self) -> str:
        return self.name or self.workload_name

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.workload_name}"

    def parsed_targets(self, source: Source) -> list[Target]:
        parsed = (target_parser.parse(name, value, source) for name, value in self.targets.items())
        return sorted(parsed, key=lambda target: target.metric)  # so that order alone is never a change

    def manifest(self, source: Source) -> Manifest:
        behavior = {
            direction: {
                **DEFAULT_BEHAVIOR[direction],
                **{key: value for key, value in rules.items() if value is not None},
            }
            for direction, rules in asdict(self.behavior).items()
        }
        labels = {"labels": dict(self.labels)} if self.labels else {}
        return {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": self.hpa_name, "namespace": self.namespace, **labels},
            "spec": {
                "scaleTargetRef": {"apiVersion": "apps/v1", "kind": self.kind, "name": self.workload_name},
                "minReplicas": self.min_replicas,
                "maxReplicas": self.max_replicas,
                "metrics": [target.manifest() for target in self.parsed_targets(source)],
                "behavior": behavior,
            },
        }
