"""The stand-in's account in memory, reached through the official SDK."""

from ansible_collections.mlfleet.ops.plugins.plugin_utils._scaler.cloud import scaling_groups

from lab.huawei import account
from lab.huawei.gateway import Gateway
from lab.huawei.resources import Resources
from lab.huawei.services import Services
from slurm_scaler.sim.clock import SimulatedClock

AK, SK = next(iter(account.SECRET_KEYS.items()))
DECLARED = {
    "name": "hpc",
    "flavor": "c7.xlarge.4",
    "image": account.NODE_IMAGE,
    "key_name": "ops",
    "vpc": account.VPC,
    "subnet": account.SUBNETS[0],
    "maximum": 8,
}
PRODUCTION = {"id": "hpc-3fa94c07", "groups": [], "nodes": [], "instances": [], "fault": ""}


def fake_scontrol(folder, saved_state):
    """Returns the folder, for `bin-dir`."""
    script = folder / "scontrol"
    script.write_text(
        f"#!/bin/sh\necho 'ClusterName             = hpc'\necho 'StateSaveLocation       = {saved_state}'\n"
    )
    script.chmod(0o755)
    return str(folder)


def scaler_config(endpoint="http://127.0.0.1:1", pools=None):
    return {
        "user": {"ak": AK, "sk": SK, "project": account.PROJECT},
        "as": {"endpoint": endpoint},
        "slurm": {"variable-partition": "burst", **({} if pools else {"cpu": 4})},
        **({"pools": {name: {"cpu": 4} for name in pools}} if pools else {}),
    }


class Cloud:
    endpoint = ""

    def __init__(self):
        self.clock = SimulatedClock()
        self.resources = Resources(self.clock.cloud_time)
        self.gateway = Gateway(Services(self.resources), account.PROJECT, account.SECRET_KEYS)
        self.answer = self.gateway.handle

    def run(self, state="present", check=False, cluster=PRODUCTION, **changes):
        declared = {**DECLARED, **changes}
        return scaling_groups(declared, scaler_config(self.endpoint, declared.get("pools"))).converge(
            state, check, cluster
        )

    def group(self, name="hpc"):
        [key] = [key for key, settings in self.resources.settings.items() if settings["scaling_group_name"] == name]
        return self.resources.groups[key]

    def knowing_every_server(self):
        return {**PRODUCTION, "nodes": [server.hostname for server in self.resources.servers.values()]}

    def settings(self, name="hpc"):
        return self.resources.settings[self.group(name).state.id]

    def resize(self, number, name="hpc"):
        self.group(name).set_desired(number)
        self.clock.sleep(100)
        return set(self.group(name).all_servers)

    def before(self, method, ending, event):
        """Has `event` happen once, just before such a request is served."""

        def answer(request):
            if request.method == method and request.target.partition("?")[0].endswith(ending):
                self.answer = self.gateway.handle
                event()
            return self.gateway.handle(request)

        self.answer = answer

    @property
    def configurations(self):
        return [row["scaling_configuration_name"] for row in self.resources.configurations.values()]

    @property
    def writes(self):
        return [name for _at, name in self.gateway.calls if not name.startswith(("list", "show"))]
