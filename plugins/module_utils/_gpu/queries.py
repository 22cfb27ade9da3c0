"""PromQL from the catalog's formulas. The results do not depend on how many jobs scrape the exporter, or how."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass

from .catalog import MEMORY_USED, POWER, Reading, Source

_EXPORTER_PODS = ".*(dcgm|gpu)-exporter.*"
_SCRAPE_LABELS = "job, instance, endpoint, service, container"


def one_of(names: Iterable[str]) -> str:
    return "|".join(re.escape(name).replace("\\-", "-") for name in sorted(names))


def matches(label: str, pattern: str) -> str:
    return f"{label}=~{json.dumps(pattern)}"


def fill(formula: str, *matchers: str) -> str:
    return formula.replace("@", ",".join(matchers))


@dataclass(frozen=True)
class Queries:
    """The three filters are regular expressions, or a dashboard's variables."""

    source: Source
    cluster: str = ".*"
    namespace: str = ".*"
    pod: str = ".*"

    def all_cards(self, reading: Reading) -> str:
        """One series for each card, allocated or not."""
        return self._per_card(fill(self.source.cards[reading], matches("cluster", self.cluster)), reading)

    def whole_cards(self) -> str:
        return self._per_card(fill(self.source.cards[MEMORY_USED], matches("cluster", self.cluster)), POWER)

    def allocated_cards(self, reading: Reading) -> str:
        """One series for each card of the selected pods. If cards have no pod label, for each card of their nodes."""
        if self.source.pods:
            return f"{self.all_cards(reading)} and on (cluster, node) {self._of_pods(self.source.pods[MEMORY_USED])}"
        return self._per_card(self._of_pods(self.source.cards[reading]), reading)

    def pods(self, reading: Reading, across_cards: str | None = None) -> str:
        if self.source.pods:
            return f"max by (cluster, namespace, pod) {self._of_pods(self.source.pods[reading])}"
        cards = self._per_card(self._of_pods(self.source.cards[reading]), reading, "namespace", "pod")
        return f"{across_cards or reading.across_cards} by (cluster, namespace, pod) ({cards})"

    def _per_card(self, series: str, reading: Reading, *more_labels: str) -> str:
        """`max` also removes the duplicates that a second scrape job makes."""
        if not self.source.card_labels:
            return f"max without ({_SCRAPE_LABELS}) ({series})"
        # Each MIG instance repeats the whole card's power.
        labels = [name for name in self.source.card_labels if reading is not POWER or name != self.source.slice_label]
        return f"max by ({', '.join(('cluster', *labels, *more_labels))}) ({series})"

    def _of_pods(self, formula: str) -> str:
        """The series of the selected pods, with the workload in `namespace` and `pod`."""

        def with_labels(prefix: str, *more: str) -> str:
            selected = (matches(f"{prefix}namespace", self.namespace), matches(f"{prefix}pod", self.pod))
            return fill(formula, matches("cluster", self.cluster), *selected, f'{prefix}pod!=""', *more)

        if not self.source.has_exporter:
            return f"({with_labels('')})"
        # A scrape job that adds the exporter's own pod label either renames the workload's label to exported_pod,
        # or labels every unallocated card with the exporter's pod.
        renamed = with_labels("exported_")
        for label in ("namespace", "pod"):
            renamed = f'label_replace({renamed}, "{label}", "$1", "exported_{label}", "(.+)")'
        unchanged = with_labels("", 'exported_pod=""', f'pod!~"{_EXPORTER_PODS}"')
        return f"({renamed} or {unchanged})"
