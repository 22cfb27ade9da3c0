"""Where an endpoint's traffic is, where it would go back to, and where it is to go."""

from __future__ import annotations

from dataclasses import dataclass

from .._common.errors import RefusalError
from . import proof, traffic
from .documents import FAILED, Json, at, compact, shares, state_of, traffic_of
from .snapshot import Snapshot
from .traffic import Progress, Shares, renamed


@dataclass(frozen=True)
class Route:
    live: Shares
    origin: Shares  # as `live`, but without a canary that is not finished
    wanted: Shares
    mirror: Shares
    wanted_mirror: Shares
    declared: Json  # as properties of the endpoint
    progress: Progress | None
    trusted: Shares | None  # stands for `origin` where a share may have come from a canary that did not pass

    def gains(self, name: str) -> bool:
        return self.wanted.get(name, 0) > self.origin.get(name, 0)

    def loses(self, name: str) -> bool:
        return self.wanted.get(name, 0) < self.origin.get(name, 0)

    def has_most(self, name: str) -> bool:
        """Traffic that goes to such a deployment is a rollback, which nothing should delay."""
        return name in self.origin and (self.origin if self.trusted is None else self.trusted).get(name, 0) > 50

    @property
    def is_rollback(self) -> bool:
        gainers = list(filter(self.gains, self.wanted))
        return bool(gainers) and all(map(self.has_most, gainers))


def read(snapshot: Snapshot) -> Route:
    endpoint, live, trusted = snapshot.declared, traffic_of(snapshot.live), traffic.trusted(snapshot.live)
    progress = None if traffic.other_site_with_a_canary(snapshot.live, snapshot.site) else Progress.of(snapshot.live)
    originals = proof.originals(snapshot.deployments, snapshot.site)
    if progress and progress.current == live and progress.origin.keys() <= snapshot.deployments.keys():
        origin = progress.origin
    else:
        trusted = progress.origin if progress and trusted is None else trusted
        unjudged = {  # a proof that has passed its canary has all of its original's traffic
            name: original
            for name, original in originals.items()
            if original in live or (trusted and original in trusted and original in snapshot.deployments)
        }
        origin = renamed(live, unjudged)
    # `traffic: {}` is what `az ml` writes by default, so it changes nothing. Going offline needs an explicit zero.
    given = compact({"traffic": endpoint.traffic or None, "mirrorTraffic": endpoint.mirror_traffic})
    declared = {key: shares(value) for key, value in given.items()}
    mirror = traffic_of(snapshot.live, "mirrorTraffic")
    wanted = declared.get("traffic", renamed(origin, originals))
    route = Route(live, origin, wanted, mirror, declared.get("mirrorTraffic", mirror), declared, progress, trusted)
    _check(snapshot, route, originals)
    return route


def _check(snapshot: Snapshot, route: Route, originals: dict[str, str]) -> None:
    endpoint = snapshot.declared
    states = {item.name: item.state for item in endpoint.deployments}
    for name in sorted(originals.keys() & {*states, *route.wanted, *route.wanted_mirror}):
        if states.get(name) != "absent":
            raise RefusalError(
                f"{endpoint.name}/{name} is the role's temporary copy of {originals[name]}. Do not declare it, and "
                f"give its traffic to {originals[name]}."
            )
    for name in sorted({*route.wanted, *route.wanted_mirror}):
        subject = f"{endpoint.name}/{name}"
        if states.get(name) == "absent":
            raise RefusalError(
                f"{subject} cannot be deleted while it has traffic. Give its `traffic` to another deployment."
            )
        if name not in states and name not in snapshot.deployments:
            raise RefusalError(f"{subject} is given traffic, but does not exist. Correct the name, or declare it.")
        if name in route.wanted and name in route.wanted_mirror:
            raise RefusalError(f"{subject} cannot have both live and mirrored traffic. Set mirror_traffic: {{}}.")
        is_new = name not in route.origin and (name in route.wanted or name not in route.mirror)
        if is_new and name not in states and state_of(snapshot.deployments[name]) in FAILED:
            raise RefusalError(f"{subject} has failed, so it cannot be given traffic. Fix the deployment first.")
    if route.wanted_mirror and (snapshot.compute_id or at(snapshot.live, "properties", "compute")):
        raise RefusalError(f"{endpoint.name}: Kubernetes endpoints cannot mirror traffic. Remove mirror_traffic.")
