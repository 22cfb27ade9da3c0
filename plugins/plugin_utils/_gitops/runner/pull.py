"""One run: fetch, verify, check out, and run ansible-pull."""

from __future__ import annotations

import hashlib
import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import time
import traceback
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....module_utils._common import process, records
from ....module_utils._common.errors import RefusalError
from ....module_utils._common.files import File, read_file, write_file
from ....module_utils._common.masking import mask
from ....module_utils._gitops.layout import Layout
from ....module_utils._gitops.repository import Repository, process_environment
from ....module_utils._gitops.settings import Settings
from ....module_utils._gitops.state import Run
from . import hosts
from .processes import time_limit

_REQUIREMENTS = ("collections/requirements.yml", "requirements.yml")
_OWN_TASKS = "mlfleet.ops.gitops : "
_TOOLS = Path(sys.executable).parent


class Pull:
    def __init__(self, layout: Layout, settings: Settings, run: Run, lock: int) -> None:
        self._layout = layout
        self._settings = settings
        self._run = run
        self._lock = lock
        self._scratch = layout.work / "run"
        self._events = self._scratch / "events"
        self._variables: dict[str, str] = {}  # gitops_environment
        # Read now, since the run may replace the file that this program is in.
        self._recorder = pkgutil.get_data(__name__, "recorder.py") or b""

    def perform(self, check: bool, diff: bool = False) -> None:
        """Stores the result in the run."""
        run = self._run
        shutil.rmtree(self._scratch, ignore_errors=True)
        write_file(self._layout.log, File(b"", 0o600))
        try:
            with time_limit(self._settings.timeout_seconds):
                problems = self._converge([name for name, is_set in (("--check", check), ("--diff", diff)) if is_set])
        except (RefusalError, OSError) as error:
            problems = [str(error), *(f"Its last task was: {task['task']}" for task in self._tasks("started")[-1:])]
        except Exception:  # a bug of ours must be recorded as a failed run too
            problems = [traceback.format_exc()]
        run.changed_tasks = self._tasks("changed")
        run.reason = "\n".join(problems)
        if problems:
            run.failed_tasks = self._tasks("failed")
        else:
            run.result = ("drifted" if check else "changed") if run.changed_tasks else "unchanged"
        run.finished = time.time()

    def _converge(self, options: list[str]) -> list[str]:
        """Returns why the run failed."""
        run, settings = self._run, self._settings
        self._variables = records.load(dict, self._layout.variables) or {}
        repository = Repository(self._layout, settings, self._variables)
        run.commit = repository.fetch()
        subject = self._mask(repository.git("log", "-1", "--format=%s", run.commit))
        run.subject = "".join(filter(str.isprintable, subject))[:200]
        repository.check(run.commit)
        check_out(repository, run.commit)
        self._install_collections(repository)

        selection = self._select_hosts()
        run.hosts, problems = selection.hosts, selection.problems
        if not run.hosts:
            return problems
        if status := self._ansible_pull(options):
            error = "" if self._tasks("failed") else self._error_in(self._layout.log.read_text(errors="replace"))
            problems.append(f"ansible-pull failed with status {status}.\n{error}".strip())
        elif all(event["task"].startswith(_OWN_TASKS) for event in self._read_events("ok", "changed")):
            problems.append(
                f"{settings.playbook} has nothing to apply to {', '.join(run.hosts)}. Put the host in a role's group, "
                "such as slurm_master or tf_serving, or set gitops_also_applies."
            )
        return problems

    def _select_hosts(self) -> hosts.Selection:
        settings = self._settings
        ask = partial(self._run_tool, "ansible-inventory", f"--inventory={settings.inventory}")
        groups = hosts.parse_groups(ask("--graph"))
        hosts.refuse_a_second_master(
            groups, settings.host, lambda name: json.loads(ask(f"--host={name}")).get("scaler_state") == "absent"
        )
        return hosts.select(groups, settings.host, settings.also_applies)

    def _install_collections(self, repository: Repository) -> None:
        """Only when requirements.yml or a tarball in the repository has changed, so most runs download nothing."""
        checkout, installed = self._layout.checkout, self._layout.collections
        listed = next((name for name in _REQUIREMENTS if (checkout / name).is_file()), None)
        if not listed:
            shutil.rmtree(installed, ignore_errors=True)
            return
        sources = [entry for entry in repository.list_files(self._run.commit) if entry.endswith((listed, ".tar.gz"))]
        marker = installed / hashlib.sha256(repr(sources).encode()).hexdigest()
        if not marker.exists():
            shutil.rmtree(installed, ignore_errors=True)
            install = ("collection", "install", "--force", "--requirements-file", listed, "-p", str(installed))
            self._run_tool("ansible-galaxy", *install, **repository.environment)
            write_file(marker, File(b""))

    def _ansible_pull(self, options: list[str]) -> int:
        layout, settings, playbook = self._layout, self._settings, self._settings.playbook
        write_file(self._scratch / "callbacks/gitops_recorder.py", File(self._recorder))
        write_file(self._scratch / "limit", File("\n".join(self._run.hosts).encode()))
        if settings.playbook_is_in_a_collection:  # ansible-pull takes only files
            write_file(self._scratch / "playbook.yml", File(json.dumps([{"import_playbook": playbook}]).encode()))
            playbook = str(self._scratch / "playbook.yml")
        # Started in an empty folder. Otherwise its own checkout step would read the inventory, and look for localhost.
        (self._scratch / "empty").mkdir()
        command = [
            *(str(_TOOLS / "ansible-pull"), f"--url={layout.mirror}", f"--directory={layout.checkout}"),
            *(f"--checkout={self._run.commit}", "--full", f"--inventory={settings.inventory}"),
            *(f"--limit=@{self._scratch / 'limit'}", f"--extra-vars={json.dumps(_overrides(settings))}"),
            *(*options, playbook),
        ]
        variables = {
            **default_result_format(layout.checkout, self._environment()),
            **self._environment(),
            "ANSIBLE_CALLBACK_PLUGINS": str(self._scratch / "callbacks"),
            "MLFLEET_GITOPS_EVENTS": str(self._events),
            "PYTHONUNBUFFERED": "1",
        }
        # It writes to a file and inherits the lock. If we are killed, it can finish, and no other run starts meanwhile.
        with layout.log.open("ab") as log, layout.log.open("rb") as written:
            ansible = subprocess.Popen(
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
                status = ansible.poll()
                with suppress(OSError):  # whoever read our output has closed it
                    sys.stdout.buffer.write(written.read())
                    sys.stdout.flush()
                if status is not None:
                    return status
                time.sleep(0.2)

    def _run_tool(self, tool: str, *arguments: str, **variables: str) -> str:
        env, limit = {**self._environment(), **variables}, self._settings.timeout_seconds
        done = process.run(_TOOLS / tool, *arguments, cwd=self._layout.checkout, env=env, timeout=limit, check=False)
        if done.returncode:
            raise RefusalError(f"{tool} failed, so nothing was applied.\n{self._error_in(done.stderr)}")
        return done.stdout

    def _environment(self) -> dict[str, str]:
        layout = self._layout
        variables = {
            "ANSIBLE_COLLECTIONS_PATH": f"{layout.checkout / 'collections'}:{layout.collections}",
            "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",  # a partial inventory could remove things
            "ANSIBLE_HOST_PATTERN_MISMATCH": "ignore",  # ansible-pull also looks for this machine's names
            "ANSIBLE_NOCOLOR": "true",
            **self._settings.pip_variables,
            **process_environment(self._variables),
        }
        if self._settings.vault_password_file or layout.vault_password.exists():
            variables["ANSIBLE_VAULT_PASSWORD_FILE"] = self._settings.vault_password_file or str(layout.vault_password)
        return variables

    def _read_events(self, *kinds: str) -> list[dict[str, str]]:
        file = read_file(self._events)
        events = map(json.loads, file.text.split("\n")[:-1] if file else [])
        return [event for event in events if event.pop("kind") in kinds]

    def _tasks(self, kind: str) -> list[dict[str, str]]:
        return [
            {**event, "task": self._mask(event["task"]), "detail": self._mask(event["detail"])[:2000]}
            for event in self._read_events(kind)
        ]

    def _error_in(self, output: str) -> str:
        before, marker, error = self._mask(output).partition("[ERROR]")
        return (marker + error)[:1500].strip() if marker else before[-1500:].strip()

    def _mask(self, text: str) -> str:
        return mask(text, variables=self._variables)


def check_out(repository: Repository, commit: str) -> None:
    """Clones again for each run, so that no edit, untracked file or hook in the old checkout has any effect."""
    layout = repository.layout
    if layout.checkout.exists():
        shutil.rmtree(layout.checkout)
    repository.git("clone", "--quiet", "--no-checkout", f"file://{layout.mirror}", layout.checkout, in_mirror=False)
    repository.git("-C", layout.checkout, "checkout", "--quiet", "--detach", commit, in_mirror=False)


def default_result_format(checkout: Path, variables: dict[str, str]) -> dict[str, str]:
    """YAML shows a failure as text. The variable would override ansible.cfg, so it is left out if that has a format."""
    named = checkout / os.path.expanduser(variables.get("ANSIBLE_CONFIG", ""))  # a file or its folder
    fallbacks = (Path(variables["HOME"], ".ansible.cfg"), Path("/etc/ansible/ansible.cfg"))
    config = next(filter(Path.is_file, (named, named / "ansible.cfg", checkout / "ansible.cfg", *fallbacks)), None)
    is_set = config and re.search(rb"(?im)^\s*callback_result_format\s*[=:]", config.read_bytes())
    return {} if is_set else {"ANSIBLE_CALLBACK_RESULT_FORMAT": "yaml"}


def _overrides(settings: Settings) -> dict[str, object]:
    overrides: dict[str, object] = {"tfs_logging_wait_for_build": False}  # it takes hours; a later run rolls it out
    overrides["aml_endpoint_wait_for_canary"] = False  # later runs judge it, and can apply a revert meanwhile
    if settings.tag:
        # The tagged commit is usually older than the setting gitops_tag, and would switch the host back to the branch.
        overrides["gitops_tag"] = {"__ansible_unsafe": settings.tag}
    return overrides
