"""The demo's story: jobs wait, nodes join, jobs finish, idle nodes leave."""

from __future__ import annotations

import time

from lab.workspace import LabError, Workspace, say, wait_for

from .site import SlurmSite

_JOBS = ("--nodes=3 --job-name=three-nodes", "--array=1-4 --mem=1G --job-name=four-small-tasks")


def tell(workspace: Workspace) -> None:
    site = SlurmSite(workspace)
    say("\nThe partition has no node, and the scaling group is empty:\n" + site.shell("sinfo"))
    wait_for("the scaler's placeholders", lambda: len(site.nodes()) > 1)
    started = time.monotonic()
    for options in _JOBS:
        say(f"$ sbatch {options} ...")
        site.submit(options, "srun sleep 8")
    told: set[str] = set()

    def narrate() -> bool:
        events = [f"scaler: {item['action']}: {item['reason']}" for item in _decisions_of_note(site)]
        events += [f"slurm:  {name} has joined" for name in site.elastic_nodes()]
        jobs = site.jobs()
        events += [
            f"slurm:  job {job} is {state.lower()}{nodes and ' on ' + nodes}" for job, (state, nodes) in jobs.items()
        ]
        for event in events:
            if event not in told:
                told.add(event)
                say(f"{time.monotonic() - started:4.0f} s  {event}")
        states = {state for state, _nodes in jobs.values()}
        if failed := states - {"PENDING", "CONFIGURING", "RUNNING", "COMPLETING", "COMPLETED"}:
            raise LabError(f"a job ended as {failed}")
        return states == {"COMPLETED"} and not site.elastic_nodes() and not site.cloud()["servers"]

    wait_for("the jobs to finish and the nodes to leave", narrate, 300)
    say("\nEvery job has finished, and no server is left to pay for.")


def _decisions_of_note(site: SlurmSite) -> list[dict[str, str]]:
    decisions = site.scaler("status")["decisions"]
    return [
        item
        for item in decisions
        if not item["action"].startswith(("create placeholders", "delete placeholders", "label", "protect"))
    ]
