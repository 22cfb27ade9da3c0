"""The demo's story: replicas follow GPU load."""

from __future__ import annotations

import time
from functools import partial

from lab.workspace import Workspace, say, wait_for

from .site import GpuSite

_COMPUTE = 'avg(DCGM_FI_DEV_GPU_UTIL{pod=~"ranker-.*"})'


def tell(workspace: Workspace) -> None:
    site = GpuSite(workspace)
    say("\nThe HPA of Deployment ranker aims at 70% GPU use, with 1 to 4 replicas.")
    started, last = time.monotonic(), ""

    def shows(replicas: int, load: int) -> bool:
        nonlocal last
        count, readings = site.replicas("ranker"), [value for _labels, value in site.query(_COMPUTE)]
        line = f"replicas: {count}, GPU use per pod: " + (f"{readings[0]:.0f}%" if readings else "not scraped yet")
        if line != last:
            say(f"{time.monotonic() - started:4.0f} s  {line}")
        last = line
        return count == replicas and readings == [load / replicas]

    for load, replicas in ((40, 1), (180, 3), (30, 1)):
        say(f"The requests now need {load}% of one GPU.")
        site.load("ranker", [(load, 4096, 100)])
        wait_for(f"{replicas} replicas", partial(shows, replicas, load))
    say(f"Grafana has the dashboards {', '.join(site.console()['dashboards'])}.")
