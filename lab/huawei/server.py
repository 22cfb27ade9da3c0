"""The stand-in as a process, in real time, with containers for servers.

`/console` is the lab's own: through it tests look at the group and do what a person would in the console.
"""

from __future__ import annotations

import json
import signal
import ssl
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, replace

import trustme

from lab import web
from lab.slurm.nodes import ContainerMachines
from lab.workspace import Workspace
from slurm_scaler.sim.cloud import Delays, SimulatedGroup

from . import account
from .gateway import Gateway
from .services import Services

_DELAYS = Delays(activity_start=0.5, launch=3, removal=1, health_check=300)


class RealTimers:
    def __init__(self, lock: threading.RLock) -> None:
        self._lock = lock

    def now(self) -> float:
        return time.time()

    def call_later(self, seconds: float, callback: Callable[[], None]) -> None:
        def locked() -> None:
            with self._lock:
                callback()

        timer = threading.Timer(seconds, locked)
        timer.daemon = True
        timer.start()


def console(gateway: Gateway, machines: ContainerMachines, request: web.Request) -> web.Response:
    change, group = json.loads(request.body or "{}"), gateway.services.group
    gateway.is_down = change.get("outage", gateway.is_down)
    group.policies = change.get("policies", group.policies)
    group.stock = change.get("stock", group.stock)
    group.switches = replace(group.switches, **change.get("switches", {}))
    machines.nodes_join = change.get("nodes_join", machines.nodes_join)
    if "limits" in change:
        group.set_limits(*change["limits"])
    if "add_by_hand" in change:
        group.add_by_hand(change["add_by_hand"])
    if "delete_server" in change:
        group.delete_server(change["delete_server"])
    return web.Response.json(
        {
            "group": asdict(group.state),
            "instances": [asdict(instance) for instance in group.instances.values()],
            "servers": {server.hostname: server.id for server in group.all_servers.values()},
            "writes": [call for call in gateway.calls if not call[1].startswith(("list", "show", "add_metric"))],
            "workloads": list(group.workloads)[-100:],
        }
    )


def main() -> None:
    stopping = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_details: stopping.set())
    workspace = Workspace.current()
    lock = threading.RLock()
    machines = ContainerMachines(workspace)
    group = SimulatedGroup(account.GROUP, account.FLAVOR, RealTimers(lock), machines, delays=_DELAYS, seed=None)
    gateway = Gateway(Services(group), account.PROJECT, account.SECRET_KEYS, lock)

    def handle_console(request: web.Request) -> web.Response:
        with lock:
            return console(gateway, machines, request)

    authority = trustme.CA()
    authority.cert_pem.write_to_path(str(workspace.path / "huawei-ca.pem"))
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert(*account.HOSTS).configure_cert(tls)
    with web.serve(gateway.handle, workspace.facts["gateway"], 443, tls), web.serve(handle_console) as port:
        workspace.record(huawei_console=f"http://127.0.0.1:{port}/console")
        stopping.wait()
        lock.acquire()  # for good, so that no container is half made when the lab is taken down


if __name__ == "__main__":
    main()
