"""From `scaler_cloud` to the groups to have, and from their IDs to the scaler's config."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Optional

from ...module_utils._common.declared import Declared, parse
from ...module_utils._common.errors import RefusalError
from ...module_utils._common.outcome import Outcome
from ...module_utils._huawei import module as options
from ...module_utils._huawei.converge import DEFAULT_TIMEOUT, converge
from ...module_utils._huawei.declared import Cluster, Configuration, Disk, Group, Wanted, check_name
from ...module_utils._huawei.steps import future_id
from .config import config_text
from .group_ids import config_with

if TYPE_CHECKING:
    from ....roles.scaler.files.daemon.src.slurm_scaler.config import Settings

STATES = ("prepared", "present", "absent")


@dataclass(frozen=True)
class Pool(Declared):
    flavor: Optional[str] = None
    image: Optional[str] = None
    key_name: Optional[str] = None
    security_group: Optional[str] = None
    disks: Optional[list[Disk]] = None
    spot: Optional[bool] = None
    user_data: Optional[str] = field(default=None, repr=False)
    vpc: Optional[str] = None
    subnet: Optional[str] = None
    zones: Optional[list[str]] = None
    minimum: Optional[int] = None
    maximum: Optional[int] = None
    adopt: Optional[str] = None


@dataclass(frozen=True, repr=False)
class Controller(Declared):
    """Where the controller reaches the cloud otherwise than the master does."""

    endpoint: Optional[str] = None
    access_key: Optional[str] = None
    secret_key: Optional[str] = None
    proxy_url: Optional[str] = None
    ca_file: Optional[str] = None


@dataclass(frozen=True, kw_only=True)
class ScalerCloud(Pool):
    """Its keys of a pool are the one pool's, or what the `pools` share."""

    name: str
    pools: Optional[dict[str, Optional[Pool]]] = None
    controller: Controller = Controller()
    timeout: int = DEFAULT_TIMEOUT
    take_over_from: Optional[str] = None

    def __post_init__(self) -> None:
        check_name(self.name)
        if self.adopt and self.pools is not None:
            raise ValueError("adopt names one group, so put it under the pool that is to take that over")
        adopted = [pool.adopt for pool in (self.pools or {}).values() if pool and pool.adopt]
        if len(set(adopted)) < len(adopted):
            raise ValueError("two pools adopt the same group")


@dataclass(frozen=True)
class Site:
    owner: str
    configurations: list[Configuration]
    groups: dict[str, Group]  # by the key of the scaler's config that takes the group's ID
    served: frozenset[str]
    connection: dict[str, Any] = field(repr=False)
    timeout: int
    take_over_from: str | None
    slurm: dict[str, str | None]  # how the master reaches it

    def converge(self, state: str, check_mode: bool, cluster: Mapping[str, Any] | None = None) -> Outcome:
        """`cluster` is what scaler_info tells of it."""
        if cluster and cluster["fault"] and state != "absent":
            raise RefusalError(
                "Slurm does not say which cluster this is, so nothing was changed. "
                f"Start slurmctld, or check slurm.bin-dir and slurm.conf in the scaler's config.\n{cluster['fault']}"
            )
        groups = {} if state == "absent" else self.groups
        configurations = [] if state == "absent" else self.configurations
        served = frozenset() if state == "absent" else self.served
        wanted = Wanted(
            self.owner,
            configurations,
            list(groups.values()),
            preparing=state == "prepared",
            served=served,
            with_pools=True,
            cluster=self._cluster(cluster) if cluster else None,
        )
        outcome = converge(options.connect(self.connection), wanted, check_mode, self.timeout)
        ids = outcome.details.pop("groups")
        del outcome.details["configurations"]
        outcome.details["settings"] = {key: ids[group.name] for key, group in groups.items()}
        return outcome

    def _cluster(self, facts: Mapping[str, Any]) -> Cluster:
        groups, nodes, instances = (frozenset(facts[key]) for key in ("groups", "nodes", "instances"))
        return Cluster(facts["id"], groups, nodes, instances, self.take_over_from)


def site(declared: object, config: object) -> Site:
    """Refuses whatever can be found wrong in either without asking the cloud."""
    from ....roles.scaler.files.daemon.src.slurm_scaler import config_file

    cloud = parse(ScalerCloud, declared, "scaler_cloud")
    configurations, groups = [], {}
    for name, pool in ({None: None} if cloud.pools is None else cloud.pools).items():
        values = {**_given(cloud), **_given(pool), "name": cloud.name if name is None else f"{cloud.name}-{name}"}
        variable = "scaler_cloud" if name is None else f"scaler_cloud.pools.{name}"
        configurations.append(options.declared(Configuration, values, variable))
        groups["as.group" if name is None else f"pools.{name}.group"] = options.declared(Group, values, variable)

    text = config_text(config_with(config, {key: future_id("group", group.name) for key, group in groups.items()}))
    settings = config_file.parse(text.encode(errors="surrogateescape"))
    served = frozenset(pool.group for pool in settings.all_pools.values())
    connection = _connection(settings, cloud.controller)
    slurm = {"bin_dir": settings.slurm.bin_dir, "conf": settings.slurm.conf}
    return Site(cloud.name, configurations, groups, served, connection, cloud.timeout, cloud.take_over_from, slurm)


def _given(section: Pool | Controller | None) -> dict[str, Any]:
    values = {key.name: getattr(section, key.name) for key in fields(section)} if section else {}
    return {key: value for key, value in values.items() if value is not None}


def _connection(settings: Settings, controller: Controller) -> dict[str, Any]:
    connection: dict[str, Any] = {
        "endpoint": settings.as_.endpoint,
        "project": settings.user.project,
        "access_key": settings.user.ak.get_secret_value(),
        "secret_key": settings.user.sk.get_secret_value(),
        "proxy_url": settings.user.proxy_url,
        "ca_file": settings.user.ca_file,
        **_given(controller),
    }
    try:
        options.check_connection(connection)
    except RefusalError as refusal:
        raise RefusalError(f"scaler_cloud.controller.{refusal}") from None
    ca_file = connection["ca_file"] = os.path.expanduser(connection["ca_file"] or "")
    if ca_file and not os.path.isfile(ca_file):
        raise RefusalError(f"The controller has no {ca_file}; name its own copy in scaler_cloud.controller.ca_file")
    return connection
