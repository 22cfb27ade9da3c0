"""The daemon's status as Prometheus metrics."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from .planning.members import Standing
from .status import Picture, Status

log = logging.getLogger(__name__)


class StatusCollector(Collector):
    def __init__(self, status: Status) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status, picture = self._status, self._status.picture
        actions = CounterMetricFamily("scaler_actions", "Actions carried out.", labels=["action"])
        for kind, count in sorted(dict(status.actions_done).items()):
            actions.add_metric([kind], count)
        yield actions
        yield CounterMetricFamily("scaler_failed_rounds", "Rounds that could not read a side.", status.failed_rounds)
        yield GaugeMetricFamily("scaler_errors", "What went wrong in the last round.", len(status.errors))
        seen_at = picture.at if picture else 0
        yield GaugeMetricFamily("scaler_last_round_timestamp_seconds", "When both sides were last read.", seen_at)
        if picture:
            yield from _of_picture(picture)


def _of_picture(picture: Picture) -> Iterator[Metric]:
    yield GaugeMetricFamily("scaler_nodes_needed", "Further nodes that the queue could use.", picture.nodes_needed)
    yield GaugeMetricFamily("scaler_workload", "Elastic nodes wanted, busy ones included.", picture.workload)
    yield GaugeMetricFamily("scaler_jobs_shelved", "Jobs that did not start on nodes that fit.", picture.jobs_shelved)
    standings = Counter(member.standing for member in picture.members)
    sizes = {"minimum": picture.minimum, "desired": picture.desired, "maximum": picture.maximum}
    for name, text, label, values in (
        ("scaler_instances", "The group's instances.", "standing", {s.value: standings[s.value] for s in Standing}),
        ("scaler_group_size", "The group's settings.", "bound", sizes),
        ("scaler_brake", "1 while a brake or a pause is on.", "brake", picture.brakes),
    ):
        family = GaugeMetricFamily(name, text, labels=[label])
        for key, value in values.items():
            family.add_metric([key], value)
        yield family


def serve(status: Status, listen: str) -> None:
    address, _colon, port = listen.rpartition(":")
    registry = CollectorRegistry()
    registry.register(StatusCollector(status))
    try:
        start_http_server(int(port), address.strip("[]"), registry)
    except OSError as error:  # scaling matters more than watching it
        log.warning("no metrics are served, since daemon.metrics-listen (%s) cannot be used: %s", listen, error)
