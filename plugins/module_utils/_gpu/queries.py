"""PromQL over the catalog's formulas, right however the exporter is scraped and however many times."""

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
        """One series for each card, held or not."""
        return self._per_card(fill(self.source.cards[reading], matches("cluster", self.cluster)), reading)

    def whole_cards(self) -> str:
        return self._per_card(fill(self.source.cards[MEMORY_USED], matches("cluster", self.cluster)), POWER)

    def held_cards(self, reading: Reading) -> str:
        """One series for each card of the chosen pods, or where cards name no pod, of those pods' nodes."""
        if self.source.pods:
            return f"{self.all_cards(reading)} and on (cluster, node) {self._of_pods(self.source.pods[MEMORY_USED])}"
        return self._per_card(self._of_pods(self.source.cards[reading]), reading)

    def pods(self, reading: Reading, across_cards: str | None = None) -> str:
        if self.source.pods:
            return f"max by (cluster, namespace, pod) {self._of_pods(self.source.pods[reading])}"
        cards = self._per_card(self._of_pods(self.source.cards[reading]), reading, "namespace", "pod")
        return f"{across_cards or reading.across_cards} by (cluster, namespace, pod) ({cards})"

    def _per_card(self, series: str, reading: Reading, *more_labels: str) -> str:
        """`max` also folds the copies that a second scrape job makes."""
        if not self.source.card_labels:
            return f"max without ({_SCRAPE_LABELS}) ({series})"
        # Each slice of a card repeats the whole card's power.
        labels = [name for name in self.source.card_labels if reading is not POWER or name != self.source.slice_label]
        return f"max by ({', '.join(('cluster', *labels, *more_labels))}) ({series})"

    def _of_pods(self, formula: str) -> str:
        """The series of the chosen pods, with the workload in `namespace` and `pod`."""

        def naming(prefix: str, *more: str) -> str:
            chosen = (matches(f"{prefix}namespace", self.namespace), matches(f"{prefix}pod", self.pod))
            return fill(formula, matches("cluster", self.cluster), *chosen, f'{prefix}pod!=""', *more)

        if not self.source.has_exporter:
            return f"({naming('')})"
        # A scrape job that adds the exporter's own pod either pushes the workload into exported_pod,
        # or leaves the exporter as the holder of every idle card.
        displaced = naming("exported_")
        for label in ("namespace", "pod"):
            displaced = f'label_replace({displaced}, "{label}", "$1", "exported_{label}", "(.+)")'
        in_place = naming("", 'exported_pod=""', f'pod!~"{_EXPORTER_PODS}"')
        return f"({displaced} or {in_place})"
