"""Puts dashboards into a Grafana that other clusters may be writing to as well."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any
from urllib.parse import urlsplit

from ansible.module_utils.basic import AnsibleModule

from .._common.errors import RefusalError
from .._common.module import require_plain_url
from .._common.outcome import Outcome
from .panels import with_named_datasources

OLDEST = (8, 2)
_FIRST_WITH_DATASOURCE_OBJECTS = (8, 3)
_SCHEMA_BEFORE_THEM = 32
_PLACED_BY = "placed-by:"
_LONGEST_TAG = 50
_FOLDERS_PER_PAGE = 1000
_CONFLICTS = (409, 412)

CONNECTION: dict[str, dict[str, Any]] = {
    "url": {"type": "str", "required": True},
    "token": {"type": "str", "required": True, "no_log": True},
    "folder": {"type": "str"},
    "ca_file": {"type": "path"},
    "remove_dashboards": {"type": "bool", "default": False},
}
# As plugins/doc_fragments/grafana.py documents them.
OPTIONS: dict[str, dict[str, Any]] = {
    "cluster": {"type": "str", "required": True},
    "state": {"type": "str", "choices": ["present", "absent"], "default": "present"},
    "grafana": {"type": "dict", "required": True, "options": CONNECTION},
}


class GrafanaError(RefusalError):
    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Grafana:
    def __init__(self, options: Mapping[str, Any]) -> None:
        from grafana_client.api import GrafanaApi

        url = urlsplit(options["url"])
        self._url = options["url"]
        # Not from_url, which takes no CA file, and joins a sub-path to "api" without a slash.
        self._api = GrafanaApi(
            auth=options["token"].strip(),
            protocol=url.scheme,
            host=url.netloc,
            url_path_prefix=(url.path.strip("/") + "/").lstrip("/"),
            verify=options.get("ca_file") or True,
            timeout=30,
        )

    def version(self) -> tuple[int, ...]:
        settings = self._call(lambda: self._api.client.GET("/frontend/settings"))
        match = re.match(r"v?(\d+)\.(\d+)", settings.get("buildInfo", {}).get("version", ""))
        if not match:
            raise RefusalError(f"Grafana at {self._url} does not tell its version; is the token a valid one?")
        return tuple(map(int, match.groups()))

    def dashboard(self, uid: str) -> dict[str, Any] | None:
        try:
            found: dict[str, Any] = self._call(lambda: self._api.dashboard.get_dashboard(uid))
        except GrafanaError as error:
            if error.status == 404:
                return None
            raise
        return found

    def folder_uid(self, title: str) -> str | None:
        page = 1
        while True:
            query = {"limit": _FOLDERS_PER_PAGE, "page": page}
            folders = self._call(lambda query=query: self._api.client.GET("/folders", params=query))
            uid: str | None = next((item["uid"] for item in folders if item["title"].lower() == title.lower()), None)
            if uid or len(folders) < _FOLDERS_PER_PAGE:
                return uid
            page += 1

    def create_folder(self, title: str) -> str:
        # With a uid that follows from the title, two clusters that race make one folder.
        uid = "mlfleet-" + hashlib.sha256(title.lower().encode()).hexdigest()[:12]
        try:
            self._call(lambda: self._api.folder.create_folder(title, uid))
        except GrafanaError as error:
            if error.status not in _CONFLICTS:
                raise
        return self.folder_uid(title) or uid

    def save(self, dashboard: Mapping[str, Any], folder_uid: str) -> None:
        body = {"dashboard": dashboard, "folderUid": folder_uid, "overwrite": False, "message": "mlfleet.ops"}
        self._call(lambda: self._api.dashboard.update_dashboard(body))

    def delete(self, uid: str) -> None:
        self._call(lambda: self._api.dashboard.delete_dashboard(uid))

    def _call(self, request: Callable[..., Any]) -> Any:
        from grafana_client.client import GrafanaException

        try:
            answer = request()
        except GrafanaException as error:
            mend = "; it needs a service account token with the Editor role" * (error.status_code in (401, 403))
            raise GrafanaError(f"Grafana at {self._url}: {error.message[:300]}{mend}", error.status_code) from None
        except OSError as error:
            raise GrafanaError(f"Grafana at {self._url} cannot be reached: {error}") from None
        if not isinstance(answer, (dict, list)):
            raise GrafanaError(f"{self._url} answers with a page instead of JSON; is a login proxy in front of it?")
        return answer


def converge(module: AnsibleModule, dashboards: Sequence[dict[str, Any]], default_folder: str) -> Outcome:
    options = module.params["grafana"]
    require_plain_url(module, "Grafana's url", options["url"])
    if module.params["state"] == "absent":
        return withdraw(options, [dashboard["uid"] for dashboard in dashboards], module.check_mode)
    folder = default_folder if options["folder"] is None else options["folder"]
    return publish({**options, "folder": folder}, dashboards, module.params["cluster"], module.check_mode)


def publish(options: Mapping[str, Any], dashboards: Sequence[dict[str, Any]], owner: str, check_mode: bool) -> Outcome:
    grafana = Grafana(options)
    version = grafana.version()
    if version < OLDEST:
        raise RefusalError("Grafana is {}.{}, and the dashboards need {}.{} or later".format(*version, *OLDEST))
    if version < _FIRST_WITH_DATASOURCE_OBJECTS:
        dashboards = [{**with_named_datasources(item), "schemaVersion": _SCHEMA_BEFORE_THEM} for item in dashboards]

    publisher = _Publisher(grafana, options["folder"], (_PLACED_BY + owner)[:_LONGEST_TAG])
    outcome = Outcome()
    stale = [dashboard for dashboard in dashboards if publisher.plan(dashboard, outcome)]
    for dashboard in () if check_mode else stale:
        publisher.save(dashboard)
    return outcome


def withdraw(options: Mapping[str, Any], uids: Sequence[str], check_mode: bool) -> Outcome:
    """Only when asked by name, since nothing tells whether another cluster still uses a dashboard."""
    if not options["remove_dashboards"]:
        return Outcome()
    grafana = Grafana(options)
    present = [uid for uid in uids if (live := grafana.dashboard(uid)) and not live["meta"].get("provisioned")]
    for uid in () if check_mode else present:
        grafana.delete(uid)
    return Outcome([f"delete dashboard {uid}" for uid in present])


class _Publisher:
    """The cluster that first placed a dashboard decides its folder, or two would move it back and forth."""

    def __init__(self, grafana: Grafana, folder: str, our_tag: str) -> None:
        self._grafana = grafana
        self._folder = folder
        self._our_tag = our_tag
        self._folder_uid = grafana.folder_uid(folder) if folder else ""

    def plan(self, dashboard: dict[str, Any], outcome: Outcome) -> tuple[dict[str, Any], str | None] | None:
        """What to send and to which folder (None for one yet to be made), or None if all is as it should be."""
        uid = dashboard["uid"]
        live = self._grafana.dashboard(uid) or {"dashboard": {}, "meta": {}}
        stored = {key: value for key, value in live["dashboard"].items() if key not in ("id", "version")}
        tag = next((tag for tag in stored.get("tags", ()) if tag.startswith(_PLACED_BY)), self._our_tag)
        wanted = {**dashboard, "tags": [*dashboard["tags"], tag]}
        live_folder, folder = live["meta"].get("folderUid", ""), self._folder_uid
        if tag != self._our_tag and live_folder != folder:
            folder = live_folder
            outcome.warnings.append(
                f"Dashboard {uid} stays in the folder that {tag.removeprefix(_PLACED_BY)} chose, not in "
                f"{self._folder!r}. Give both the same folder, or delete the dashboard's {_PLACED_BY} tag"
            )
        if (stored, live_folder) == (wanted, folder):
            return None
        if live["meta"].get("provisioned"):
            raise RefusalError(f"Dashboard {uid} is provisioned from a file; deliver it by the sidecar or the API only")
        outcome.changes.append(f"{'update' if stored else 'create'} dashboard {uid}")
        before = f"folder: {live['meta'].get('folderTitle')}\n{_as_text(stored)}" if stored else ""
        title = live["meta"].get("folderTitle") if folder == live_folder and stored else self._folder
        outcome.add_diff(f"dashboard {uid}", before, f"folder: {title}\n{_as_text(wanted)}")
        return {**wanted, **({"version": live["dashboard"]["version"]} if stored else {})}, folder

    def save(self, dashboard: dict[str, Any], attempts: int = 3) -> None:
        planned = self.plan(dashboard, Outcome())
        if planned is None:
            return
        document, folder = planned
        if folder is None:
            folder = self._folder_uid = self._grafana.create_folder(self._folder)
        try:
            self._grafana.save(document, folder)
        except GrafanaError as error:
            if error.status not in _CONFLICTS:
                raise
            if attempts == 1:
                mend = f"If another dashboard in that folder is titled {dashboard['title']!r}, rename or move it"
                raise RefusalError(f"{error}. {mend}") from None
            self.save(dashboard, attempts - 1)  # another cluster got there first


def _as_text(dashboard: Mapping[str, Any]) -> str:
    return json.dumps(dashboard, indent=1, sort_keys=True, ensure_ascii=False) + "\n"
