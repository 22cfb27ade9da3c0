"""The three services' paths and JSON. The group's behaviour is all in slurm_scaler.sim.cloud."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from slurm_scaler.cloud.connection import CloudError
from slurm_scaler.cloud.model import Instance, Server
from slurm_scaler.sim.cloud import SimulatedGroup, refusal

Json = dict[str, Any]
Answer = tuple[int, "Json | None"]

FLAVOR_NAME = "c7.xlarge.4"


@dataclass(frozen=True)
class Call:
    id: str  # the group, configuration or server that the path names
    query: Mapping[str, str]
    body: Any

    def number(self, name: str, default: int) -> int:
        return int(self.query.get(name, default))


@dataclass(frozen=True)
class Route:
    service: str
    method: str
    pattern: str
    handler: Callable[[Call], Answer]

    def match(self, method: str, path: str) -> re.Match[str] | None:
        pattern = self.pattern.format(project="(?P<project>[^/]+)", id="(?P<id>[^/]+)")
        return re.fullmatch(pattern, path) if method == self.method else None


class Services:
    def __init__(self, group: SimulatedGroup) -> None:
        self.group = group
        self.metric_points: list[Json] = []
        scaling, ecs = "/autoscaling-api/v1/{project}", "/v1/{project}/cloudservers"
        self.routes = [
            Route("as", "GET", scaling + "/scaling_group/{id}", self.show_group),
            Route("as", "PUT", scaling + "/scaling_group/{id}", self.update_group),
            Route("as", "POST", scaling + "/scaling_group/{id}/action", self.pause_or_resume),
            Route("as", "GET", scaling + "/scaling_group_instance/{id}/list", self.list_instances),
            Route("as", "POST", scaling + "/scaling_group_instance/{id}/action", self.act_on_instances),
            Route("as", "GET", scaling + "/scaling_configuration/{id}", self.show_configuration),
            Route("as", "GET", scaling + "/scaling_policy/{id}/list", self.list_policies),
            Route("as", "GET", "/autoscaling-api/v2/{project}/scaling_activity_log/{id}", self.list_activities),
            Route("ecs", "GET", ecs + "/detail", self.list_servers),
            Route("ecs", "GET", ecs + "/flavors", self.list_flavors),
            Route("ecs", "GET", ecs + "/{id}", self.show_server),
            Route("ces", "POST", r"/V1\.0/{project}/metric-data", self.add_metric_data),
        ]

    def show_group(self, call: Call) -> Answer:
        state = self._group(call).group()
        return 200, {
            "scaling_group": {
                "scaling_group_id": state.id,
                "scaling_group_status": state.status,
                "scaling_configuration_id": state.configuration_id,
                "scaling_configuration_name": state.configuration_name,
                "current_instance_number": len(self.group.instances),
                "desire_instance_number": state.desired,
                "min_instance_number": state.minimum,
                "max_instance_number": state.maximum,
                "is_scaling": state.scaling,
                "detail": state.detail or None,
            }
        }

    def update_group(self, call: Call) -> Answer:
        group = self._group(call)
        state = group.group()
        if {"min_instance_number", "max_instance_number"} & call.body.keys():
            group.set_limits(
                call.body.get("min_instance_number", state.minimum), call.body.get("max_instance_number", state.maximum)
            )
        if "desire_instance_number" in call.body:
            if call.body["desire_instance_number"] == state.desired:
                raise refusal("AS.2028", "the new desired number equals the old one")
            group.set_desired(call.body["desire_instance_number"])
        return 200, {"scaling_group_id": state.id}

    def pause_or_resume(self, call: Call) -> Answer:
        self._group(call).set_enabled({"resume": True, "pause": False}[call.body["action"]])
        return 204, None

    def list_instances(self, call: Call) -> Answer:
        start, limit = call.number("start_number", 0), call.number("limit", 20)
        total, page = self._group(call).instance_page(start, limit)
        rows = [self._instance(instance) for instance in page]
        return 200, {"total_number": total, "start_number": start, "limit": limit, "scaling_group_instances": rows}

    def act_on_instances(self, call: Call) -> Answer:
        group, ids, action = self._group(call), call.body["instances_id"], call.body["action"]
        if action == "REMOVE":
            group.remove(ids, delete_servers=call.body.get("instance_delete") == "yes")
        else:
            group.set_protection(ids, {"PROTECT": True, "UNPROTECT": False}[action])
        return 204, None

    def show_configuration(self, call: Call) -> Answer:
        self.group.flavor(call.id)
        configuration = {"scaling_configuration_id": call.id, "instance_config": {"flavorRef": FLAVOR_NAME}}
        return 200, {"scaling_configuration": configuration}

    def list_policies(self, call: Call) -> Answer:
        start, limit = call.number("start_number", 0), call.number("limit", 20)
        if not 0 <= limit <= 100:
            raise refusal("AS.3001", "limit is not valid")
        rows = [
            {"scaling_policy_name": name, "policy_status": "INSERVICE" if enabled else "PAUSED"}
            for name, enabled in self._group(call).policies.items()
        ]
        page = rows[start : start + limit]
        return 200, {"total_number": len(rows), "start_number": start, "limit": limit, "scaling_policies": page}

    def list_activities(self, call: Call) -> Answer:
        """Only the newest is kept."""
        ended_at, failure = self._group(call).last_activity
        row = {
            "status": "FAIL" if failure else "SUCCESS",
            "end_time": _utc(ended_at),
            "instance_failed_list": [{"failed_reason": failure}] if failure else [],
        }
        rows = [row] if ended_at and _utc(ended_at) >= call.query.get("start_time", "") else []
        return 200, {"total_number": len(rows), "scaling_activity_log": rows}

    def list_servers(self, call: Call) -> Answer:
        known = self.group.all_servers
        ids = call.query["server_id"].split(",") if "server_id" in call.query else list(known)
        limit, page = call.number("limit", 25), max(call.number("offset", 1), 1)  # offset counts pages, not rows
        if limit > 1000 or ("server_id" in call.query and len(ids) > 100):
            raise refusal("Ecs.0005", "too many servers in one call")
        rows = [
            _server(known[key]) if key in known else {"id": key, "fault": {"code": 404, "message": "not found"}}
            for key in ids[(page - 1) * limit : page * limit]
        ]
        return 200, {"count": len(ids), "servers": rows}

    def show_server(self, call: Call) -> Answer:
        if call.id not in self.group.all_servers:
            raise CloudError(f"Instance[{call.id}] could not be found.", 404, "Ecs.0114")
        return 200, {"server": _server(self.group.all_servers[call.id])}

    def list_flavors(self, call: Call) -> Answer:
        flavor = self.group.flavor(self.group.state.configuration_id)
        rows = [
            {"id": "s6.small.1", "vcpus": "1", "ram": 1024},
            {"id": FLAVOR_NAME, "vcpus": str(flavor.cpus), "ram": flavor.memory},
        ]
        return 200, {"flavors": [row for row in rows if call.query.get("flavor_id", row["id"]) == row["id"]]}

    def add_metric_data(self, call: Call) -> Answer:
        for point in call.body:
            namespace = point["metric"]["namespace"]
            if namespace.startswith(("SYS.", "AGT.", "SRE.")) or namespace == "SERVICE.BMS":
                raise CloudError("the namespace is the system's", 403, "ces.0009")
            if not _is_valid_point(point):
                raise refusal("ces.0014", "the body is not valid")
            self.metric_points = [*self.metric_points[-999:], point]
            self.group.report_workload(point["value"], point["collect_time"] / 1000)
        return 201, None

    def _group(self, call: Call) -> SimulatedGroup:
        if call.id != self.group.state.id:
            raise refusal("AS.2007", "the scaling group does not exist")
        return self.group

    def _instance(self, instance: Instance) -> Json:
        state = self.group.state
        row = {
            "instance_name": instance.name,
            "scaling_group_id": state.id,
            "scaling_configuration_id": instance.configuration_id,
            "scaling_configuration_name": "MANNUAL_ADD" if instance.added_by_hand else state.configuration_name,
            "life_cycle_state": instance.life_cycle,
            "health_status": "INITIALIZING" if instance.life_cycle == "PENDING" else "NORMAL",
            "create_time": _utc(instance.joined_at or 0),
            "protect_from_scaling_down": instance.protected,
        }
        return {"instance_id": instance.id, **row} if instance.id else row


def _utc(at: float) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(at))


def _server(server: Server) -> Json:
    addresses = [{"addr": address, "version": "4", "OS-EXT-IPS:type": "fixed"} for address in server.addresses]
    return {
        "id": server.id,
        "name": server.name,
        "status": "ACTIVE",
        "OS-EXT-SRV-ATTR:hostname": server.hostname,
        "addresses": {"lab-vpc": addresses},
        "metadata": {"charging_mode": "1" if server.prepaid else "0"},
    }


def _is_valid_point(point: Json) -> bool:
    metric, age = point["metric"], time.time() - point["collect_time"] / 1000
    return bool(
        re.fullmatch(r"(?=.{3,32}$)[A-Za-z]\w*\.[A-Za-z]\w*", metric["namespace"])
        and re.fullmatch(r"[A-Za-z][\w-]{0,95}", metric["metric_name"])
        and 1 <= len(metric["dimensions"]) <= 4
        and all(re.fullmatch(r"[A-Za-z][\w-]{0,31}", item["name"]) for item in metric["dimensions"])
        and all(1 <= len(item["value"]) <= 256 for item in metric["dimensions"])
        and 1 <= point["ttl"] <= 604800
        and -600 <= age <= 3 * 86400
        and point.get("type", "int") in ("int", "float")
    )
