"""Puts dashboards into a Grafana that other clusters may also write to."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
from typing import Any

from .._common.errors import RefusalError
from .._common.outcome import Outcome
from .client import Grafana
from .panels import for_grafana_8_2

_PLACED_BY = "placed-by:"
_MAX_TAG_LENGTH = 50
_MAX_ATTEMPTS = 3


def remove(options: Mapping[str, Any], uids: Sequence[str], check_mode: bool) -> Outcome:
    """Needs `remove_dashboards`, because we cannot know whether another cluster still uses a dashboard."""
    outcome = Outcome()
    if options["remove_dashboards"]:
        grafana = Grafana(options)
        with outcome.reported_on_failure():
            for uid in uids:
                if (live := grafana.dashboard(uid)) and not live["meta"].get("provisioned"):
                    if not check_mode:
                        grafana.delete(uid)
                    outcome.changes.append(f"delete dashboard {uid}")
    return outcome


class Publisher:
    """The cluster that first published a dashboard decides its folder. Otherwise two clusters would keep moving it."""

    def __init__(self, grafana: Grafana, folder: str, cluster: str, check_mode: bool) -> None:
        self._grafana = grafana
        self._folder = folder
        self._our_tag = (_PLACED_BY + cluster)[:_MAX_TAG_LENGTH]
        self._check_mode = check_mode
        self._folder_uid: str | None = ""  # as in Grafana, "" is the top level. None is a folder that does not exist
        self._outcome = Outcome()

    def publish(self, dashboards: Sequence[dict[str, Any]]) -> Outcome:
        version = self._grafana.version()
        if version < (8, 2):
            raise RefusalError(f"Grafana's version is {version[0]}.{version[1]}. Upgrade it to 8.2 or later.")
        if version == (8, 2):
            dashboards = list(map(for_grafana_8_2, dashboards))
        if self._folder:
            self._folder_uid = self._grafana.folder_uid(self._folder)
        outdated = [dashboard for dashboard in dashboards if self._plan(dashboard, self._outcome)]
        with self._outcome.reported_on_failure():
            for dashboard in outdated:
                self._save(dashboard)
        return self._outcome

    def _plan(self, dashboard: dict[str, Any], outcome: Outcome) -> tuple[dict[str, Any], str | None] | None:
        """The document to send and the uid of its folder, or None if the dashboard is up to date."""
        uid = dashboard["uid"]
        live = self._grafana.dashboard(uid) or {"dashboard": {}, "meta": {}}
        stored = {key: value for key, value in live["dashboard"].items() if key not in ("id", "version")}
        tag = next((tag for tag in stored.get("tags", ()) if tag.startswith(_PLACED_BY)), self._our_tag)
        wanted = {**dashboard, "tags": [*dashboard["tags"], tag]}
        live_folder, folder = live["meta"].get("folderUid", ""), self._folder_uid
        if tag != self._our_tag and live_folder != folder:
            folder = live_folder
            outcome.warnings.append(
                f"Dashboard {uid} is not moved to the folder {self._folder!r}, because the inventory host "
                f"{tag.removeprefix(_PLACED_BY)} published it first, in another folder. "
                f"Set the same folder for both hosts, or delete the dashboard's tag {tag} in Grafana."
            )
        if (stored, live_folder) == (wanted, folder):
            return None
        if live["meta"].get("provisioned"):
            raise RefusalError(
                f"Dashboard {uid} is provisioned from a file, for example by a sidecar, so Grafana's API cannot "
                "change it. Remove that file, or remove the Grafana url and token from the inventory."
            )
        before = _as_text(stored, live["meta"].get("folderTitle")) if stored else ""
        title = live["meta"].get("folderTitle") if folder == live_folder and stored else self._folder
        outcome.add_diff(f"dashboard {uid}", before, _as_text(wanted, title))
        return ({**wanted, "version": live["dashboard"]["version"]} if stored else wanted), folder

    def _save(self, dashboard: dict[str, Any]) -> None:
        for _attempt in range(_MAX_ATTEMPTS):
            plan = self._plan(dashboard, Outcome())  # again, because another cluster may have saved it by now
            if plan is None:
                return
            document, folder = plan
            if folder is None:
                folder = self._folder_uid = self._create_folder()
            if self._check_mode or self._grafana.save(document, folder):
                verb = "update" if "version" in document else "create"
                self._outcome.changes.append(f"{verb} dashboard {dashboard['uid']}")
                return
        raise RefusalError(
            f"Grafana reports a conflict each time that dashboard {dashboard['uid']} is saved. "
            f"If another dashboard in the same folder is titled {dashboard['title']!r}, rename or move that dashboard."
        )

    def _create_folder(self) -> str:
        # The uid follows from the title, so two clusters that run at the same time make only one folder.
        uid = "mlfleet-" + hashlib.sha256(self._folder.lower().encode()).hexdigest()[:12]
        if self._check_mode or self._grafana.create_folder(self._folder, uid):
            self._outcome.changes.append(f"create Grafana folder {self._folder}")
        return self._grafana.folder_uid(self._folder) or uid


def _as_text(dashboard: Mapping[str, Any], folder: str | None) -> str:
    return f"folder: {folder}\n{json.dumps(dashboard, indent=1, sort_keys=True, ensure_ascii=False)}\n"
