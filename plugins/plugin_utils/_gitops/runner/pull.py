"""One run: fetch, verify, check out, and hand over to ansible-pull."""

from __future__ import annotations

import hashlib
import json
import pkgutil
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....module_utils._common.errors import RefusalError
from ....module_utils._common.files import read_file, write_file
from ....module_utils._gitops.environment import wheel_source
from ....module_utils._gitops.layout import Layout, own_file
from ....module_utils._gitops.repository import Repository, process_environment
from ....module_utils._gitops.settings import Settings
from ....module_utils._gitops.state import Run
from . import hosts
from .processes import ended_after

_REQUIREMENTS = ("collections/requirements.yml", "requirements.yml")
_OWN_TASKS = "mlfleet.ops.gitops : "


class Pull:
    def __init__(self, layout: Layout, settings: Settings, run: Run, lock: int) -> None:
        self._layout = layout
        self._settings = settings
        self._run = run
        self._lock = lock
        self._scratch = layout.work / "run"
        self._events = self._scratch / "events"
        # Read now, since the run may replace the file that this program is in.
        self._recorder = pkgutil.get_data(__name__, "recorder.py") or b""

    def perform(self, check: bool, diff: bool = False) -> None:
        """Fills in the run."""
        run = self._run
        shutil.rmtree(self._scratch, ignore_errors=True)
        write_file(self._layout.log, own_file(""))
        try:
            with ended_after(self._settings.timeout_seconds):
                faults = self._converge([*["--check"] * check, *["--diff"] * diff])
        except (RefusalError, OSError) as error:
            started = self._tasks("started")
            faults = [str(error), *(f"Its last task was: {task['task']}" for task in started[-1:])]
        except Exception:  # a fault of ours must show as a failed run too, not leave the last good record standing
            faults = [traceback.format_exc()]
        run.changed_tasks = self._tasks("changed")
        run.reason = "\n".join(faults)
        if faults:
            run.failed_tasks = self._tasks("failed")
        else:
            run.result = ("drifted" if check else "changed") if run.changed_tasks else "unchanged"
        run.finished = time.time()

    def _converge(self, options: list[str]) -> list[str]:
        """Returns why the run failed."""
        run, settings = self._run, self._settings
        repository = Repository(self._layout, settings)
        run.commit = repository.fetch()
        run.subject = repository.subject(run.commit)
        repository.accept(run.commit)
        repository.check_out(run.commit)
        self._install_collections(repository)

        selection = self._select_hosts()
        run.hosts = selection.hosts
        if not run.hosts:
            return selection.faults
        if status := self._ansible_pull(options):
            tail = "" if self._tasks("failed") else _from_the_error(self._layout.log.read_text(errors="replace"))
            return [*selection.faults, f"ansible-pull ended with status {status}.\n{tail}".strip()]
        if all(task["task"].startswith(_OWN_TASKS) for task in self._tasks("ok") + self._tasks("changed")):
            idle = f"{settings.playbook} has nothing to apply to {', '.join(run.hosts)}"
            return [*selection.faults, f"{idle}; put the host in a role's group, or set gitops_also_applies."]
        return selection.faults

    def _select_hosts(self) -> hosts.Selection:
        settings = self._settings
        ask = partial(self._ask, "ansible-inventory", f"--inventory={settings.inventory}")
        groups = hosts.groups_in(ask("--graph"))
        hosts.refuse_a_second_master(
            groups, settings.host, lambda name: json.loads(ask(f"--host={name}")).get("scaler_state") == "absent"
        )
        return hosts.select(groups, settings.host, settings.also_applies)

    def _install_collections(self, repository: Repository) -> None:
        """Again only when their list or a tarball in the repository changes, so most runs need no other server."""
        checkout, installed = self._layout.checkout, self._layout.collections
        listed = next((name for name in _REQUIREMENTS if (checkout / name).is_file()), None)
        if not listed:
            shutil.rmtree(installed, ignore_errors=True)
            return
        sources = [entry for entry in repository.listing(self._run.commit) if entry.endswith((listed, ".tar.gz"))]
        marker = installed / hashlib.sha256(repr(sources).encode()).hexdigest()
        if not marker.exists():
            shutil.rmtree(installed, ignore_errors=True)
            install = ("collection", "install", "--force", "--requirements-file", listed, "-p", str(installed))
            self._ask("ansible-galaxy", *install, **repository.environment)
            write_file(marker, own_file(""))

    def _ansible_pull(self, options: list[str]) -> int:
        layout, settings, playbook = self._layout, self._settings, self._settings.playbook
        write_file(self._scratch / "callbacks/gitops_recorder.py", own_file(self._recorder))
        write_file(self._scratch / "limit", own_file("\n".join(self._run.hosts)))
        if settings.playbook_is_of_a_collection:  # ansible-pull takes only files
            write_file(self._scratch / "playbook.yml", own_file(json.dumps([{"import_playbook": playbook}])))
            playbook = str(self._scratch / "playbook.yml")
        # From a folder without the inventory, or ansible-pull would read it for its checkout and need localhost in it.
        (self._scratch / "empty").mkdir()
        command = [
            *(_tool("ansible-pull"), f"--url={layout.mirror}", f"--directory={layout.checkout}"),
            *(f"--checkout={self._run.commit}", "--full", f"--inventory={settings.inventory}"),
            *(f"--limit=@{self._scratch / 'limit'}", f"--extra-vars={json.dumps(_overrides(settings))}"),
            *(*options, playbook),
        ]
        variables = {
            **self._environment(),
            "ANSIBLE_CALLBACK_PLUGINS": str(self._scratch / "callbacks"),
            "MLFLEET_GITOPS_EVENTS": str(self._events),
            "PYTHONUNBUFFERED": "1",
        }
        # It writes to a file and shares the lock, so that even if we are killed it ends in good order, and alone.
        with layout.log.open("ab") as log, layout.log.open("rb") as written:
            process = subprocess.Popen(
                command,
                cwd=self._scratch / "empty",
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[self._lock],
                start_new_session=True,
            )
            while True:
                status = process.poll()
                with suppress(OSError):  # the reader has gone
                    sys.stdout.buffer.write(written.read())
                    sys.stdout.flush()
                if status is not None:
                    return status
                time.sleep(0.2)

    def _ask(self, tool: str, *arguments: str, **variables: str) -> str:
        done = subprocess.run(
            [_tool(tool), *arguments],
            cwd=self._layout.checkout,
            env={**self._environment(), **variables},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        if done.returncode:
            raise RefusalError(f"{tool} failed, so nothing was applied.\n{_from_the_error(done.stderr)}")
        return done.stdout

    def _environment(self) -> dict[str, str]:
        layout = self._layout
        variables = {
            "ANSIBLE_COLLECTIONS_PATH": f"{layout.checkout / 'collections'}:{layout.collections}",
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",  # half an inventory would read as "remove the rest"
            "ANSIBLE_HOST_PATTERN_MISMATCH": "ignore",  # its checkout looks for names that need not be there
            "ANSIBLE_NOCOLOR": "true",
            **wheel_source(self._settings.wheel_dir),
            **process_environment(layout),
        }
        if self._settings.vault_password_file or layout.vault_password.exists():
            variables["ANSIBLE_VAULT_PASSWORD_FILE"] = self._settings.vault_password_file or str(layout.vault_password)
        return variables

    def _tasks(self, kind: str) -> list[dict[str, str]]:
        file = read_file(self._events)
        events = map(json.loads, file.text.split("\n")[:-1] if file else [])
        return [event for event in events if event.pop("kind") == kind]


def _overrides(settings: Settings) -> dict[str, object]:
    overrides: dict[str, object] = {"tfs_logging_wait_for_build": False}  # it takes hours; a later run rolls it out
    if settings.tag:
        # A tag's commit is mostly older than the choice of that tag, and would send the host back to the branch.
        overrides["gitops_tag"] = {"__ansible_unsafe": settings.tag}
    return overrides


def _tool(name: str) -> str:
    return str(Path(sys.executable).with_name(name))


def _from_the_error(output: str) -> str:
    _before, marker, error = output.partition("[ERROR]")
    return (marker + error)[:1500].strip() if marker else output[-1500:].strip()
