"""A real Prometheus on loopback, one for each lab."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import requests
import yaml

from . import conda, web
from .workspace import Workspace, free_ports, wait_for


def start(workspace: Workspace, config: Mapping[str, Any]) -> None:
    (workspace.path / "prometheus.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_ports(1)[0]}"
    command: list[str | Path] = [
        conda.programs("prometheus 2.34.*") / "prometheus",
        f"--config.file={workspace.path}/prometheus.yml",
        f"--storage.tsdb.path={workspace.path}/prometheus",
        f"--web.listen-address={address}",
        "--web.enable-lifecycle",
        "--query.lookback-delta=12s",  # by default, the series of a removed job stay for five minutes
    ]
    workspace.start_process("prometheus", command)
    workspace.record(prometheus=f"http://{address}")

    def answers() -> bool:
        with suppress(requests.RequestException):
            return bool(query(workspace, "vector(1)"))
        return False

    wait_for(f"Prometheus (see {workspace.path}/prometheus.log)", answers)


def query(workspace: Workspace, expression: str) -> list[tuple[dict[str, str], float]]:
    answer = web.post(workspace.facts["prometheus"] + "/api/v1/query", data={"query": expression})
    return [(series["metric"], float(series["value"][1])) for series in answer["data"]["result"]]
