"""The demo's story: a prediction becomes a line in the log, in Beijing time."""

from __future__ import annotations

import json

from lab.workspace import LabError, Workspace, say

from .hosts import NAMES, Host


def tell(workspace: Workspace) -> None:
    host = Host(workspace, NAMES[0])
    say("\nThe role has patched and built the stand-in for TF Serving, and rolled it out to two hosts.")
    inputs: dict[str, list[object]] = {"x": [1.0, 2.0, 5.0], "city": ["上海"]}
    say(f"POST /v1/models/rank_A_:predict {json.dumps({'inputs': inputs}, ensure_ascii=False)}")
    say(json.dumps(host.predict("rank_A_", host.port, **inputs)))
    lines = host.logged()
    if not lines or not json.loads(lines[-1])["time"].endswith("+08:00"):
        raise LabError(f"the prediction was not logged in Beijing time: {lines[-1:]}")
    say(f"\nThe experiment _A_ is sampled at 1/1 here, so that call is in {host.name}'s log:\n{lines[-1]}")
