"""All that the planner knows about one endpoint."""

from __future__ import annotations

from dataclasses import dataclass, field

from .capacity import Platform
from .declared import Deployment, Endpoint
from .definition import Definition
from .documents import Json
from .monitor import Monitored


@dataclass(frozen=True)
class ResolvedDeployment:
    declared: Deployment
    definition: Definition
    platform: Platform


@dataclass(frozen=True)
class Snapshot:
    declared: Endpoint
    live: Json | None
    deployments: dict[str, Json]  # all that exist in Azure, declared or not
    resolved: list[ResolvedDeployment]  # the declared deployments with state: present
    location: str
    compute_id: str | None = None
    monitor: Monitored = field(default_factory=Monitored)

    @property
    def site(self) -> str:
        return self.monitor.site
