"""The little that the daemon remembers, and what an operator has told it. Losing either endangers no job."""

from __future__ import annotations

import json
import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, Optional, Protocol

from pydantic import BaseModel, ValidationError

from . import exclusion
from .clock import Clock
from .errors import ScalerError
from .slurm.model import Shape

log = logging.getLogger(__name__)

# Fields that have a default can be added within a version: an earlier scaler ignores them, so a revert works.
FORMAT_VERSION = 2


class BootFailure(BaseModel):
    joined_at: float
    reason: str


class Brakes(BaseModel):
    short_of: str = ""  # what the cloud last said that it lacks
    short_at: float = 0
    shortages: int = 0  # in a row
    old_detail: str = ""  # what the group said before the present launch, which tells nothing about that launch
    unfilled_since: Optional[float] = None  # the group has been under its desired number, with no new instance
    group_paused_at: Optional[float] = None  # by us, or by a shortage, so it is ours to enable
    boot_failures: dict[str, BootFailure] = {}
    worked_at: float = 0  # when the newest instance that has proved itself was launched, by the cloud's clock
    counted_after: float = 0  # likewise, the newest instance at the last `scaler resume`
    protected_because: str = ""
    protected_by_holds: bool = False  # then it ends with them
    scaling_since: Optional[float] = None  # the group has been in an activity, with no new instance
    lifted_at: float = 0  # `resumed_at` of the last orders that were followed
    dead_removed_at: float = 0


class Stall(BaseModel):
    """A waiting job for which nodes were bought, resumed or kept."""

    copies: int
    asked_at: Optional[float] = None
    ready_since: Optional[float] = None  # its nodes have been there, and it has not started
    blocked: bool = False  # when they came, it was waiting for something else
    one_more: bool = False  # it gets a node more than the estimate says
    shelved_at: float = 0
    strikes: int = 0
    # If it was set aside for lack of nodes: how many were free, and a digest of the jobs that filled its pool.
    free_nodes: Optional[int] = None
    other_jobs: int = 0


class Usage(BaseModel):
    """What one server has been used for."""

    seen_at: float
    ordered: bool = False  # it was launched because we asked for one
    joined: bool = False
    idle_since: Optional[float] = None  # its last job's end, or its joining. None while it has a job
    unused_since: Optional[float] = None  # likewise, but None for a spare and at the minimum too
    had_job: bool = False
    busy_since: Optional[float] = None
    proven: bool = False  # it was healthy after a job, or has run one for a while
    held_since: Optional[float] = None  # by an operator's drain
    drained: bool = False  # by Slurm or a health check, at the last look
    drains: int = 0  # how often that has happened since its last job
    last_job_end: float = 0  # as Slurm gives it. Only a rise matters, so Slurm's clock may be wrong


class GroupMemory(BaseModel):
    """Keys are instance IDs."""

    shape: Optional[Shape] = None  # as nodes last registered, which is less than their flavour promises
    shape_origin: str = ""
    protected: set[str] = set()  # by us, as against by an operator
    registered: set[str] = set()  # were seen as nodes
    serves_this_cluster: bool = False  # one of the group's servers has joined it
    used_by_others: Optional[bool] = None  # it has launched servers that we did not ask for
    ordered: int = 0  # servers that we have asked for, and that are not listed yet
    usage: dict[str, Usage] = {}
    troubled_since: dict[str, float] = {}
    removed_at: dict[str, float] = {}  # until ECS confirms that the server is gone
    removal_refused_at: dict[str, float] = {}
    brakes: Brakes = Brakes()


class Memory(BaseModel):
    """Times are on the steady clock, which starts at the wall clock's time and then follows no jump of it."""

    version: int = FORMAT_VERSION
    groups: dict[str, GroupMemory] = {}  # by the group's ID, so that a pool can be named or renamed
    stalls: dict[str, Stall] = {}  # by job's key
    clock_offset: Optional[float] = None  # the steady clock less the monotonic one
    looked_at: Optional[float] = None  # to the minute, so that most rounds have nothing to save

    def steady_time(self, clock: Clock) -> float:
        """After a reboot, which restarts the monotonic clock, it goes on from the last look."""
        monotonic = clock.monotonic()
        if self.clock_offset is None or self.looked_at is None:
            self.clock_offset, self.looked_at = clock.now() - monotonic, 0
        self.clock_offset = max(self.clock_offset, self.looked_at - monotonic)
        return monotonic + self.clock_offset

    @property
    def being_removed(self) -> set[str]:
        return {key for group in self.groups.values() for key in group.removed_at}

    def of(self, group_id: str) -> GroupMemory:
        return self.groups.get(group_id) or GroupMemory()


class Orders(BaseModel):
    """Written by `scaler pause`, `resume` and `remove`, and only read by the daemon."""

    paused: Literal["", "scale-in", "everything"] = ""
    reason: str = ""
    resumed_at: float = 0
    remove: list[str] = []  # instance IDs


class Store(Protocol):
    def load(self) -> Memory: ...

    def save(self, memory: Memory) -> None: ...

    def orders(self) -> Orders: ...


class VolatileStore:
    """For a daemon that only observes, and for simulations."""

    def __init__(self) -> None:
        self.given = Orders()
        self._saved = Memory().model_dump_json()

    def load(self) -> Memory:
        return Memory.model_validate_json(self._saved)

    def save(self, memory: Memory) -> None:
        self._saved = memory.model_dump_json()

    def orders(self) -> Orders:
        return self.given


class FileStore:
    def __init__(self, directory: Path, first_group_id: str) -> None:
        self._first_group_id = first_group_id
        self._path = directory / "state.json"
        self._orders = directory / "orders.json"
        self._saved = ""

    def load(self) -> Memory:
        try:
            document = json.loads(self._path.read_bytes())
            if document["version"] > FORMAT_VERSION:
                raise ScalerError(f"{self._path} was written by a newer scaler; upgrade, or delete the file")
            if document["version"] == 1:  # it served one group, whose keys stood at the top
                document = {**document, "version": FORMAT_VERSION, "groups": {self._first_group_id: document}}
            return Memory.model_validate(document)
        except FileNotFoundError:
            return Memory()
        except PermissionError:
            raise
        except (ValueError, KeyError, TypeError, OSError):
            log.warning("%s is damaged; starting again from what Slurm and the cloud say", self._path)
            return Memory()

    def save(self, memory: Memory) -> None:
        content = memory.model_dump_json(indent=2)
        if content != self._saved:
            replace_file(self._path, content, durable=True)
            self._saved = content

    def orders(self) -> Orders:
        for path in (exclusion.RUNTIME_DIR / self._orders.name, self._orders):
            try:
                return Orders.model_validate_json(path.read_bytes())
            except FileNotFoundError:
                continue
            except PermissionError:
                raise
            except (ValidationError, OSError):
                return Orders(paused="everything", reason=f"{path} is damaged")
        return Orders()

    def give(self, orders: Orders) -> None:
        try:
            self._orders.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            replace_or_keep_in_memory(self._orders, orders.model_dump_json(indent=2), durable=True)
        except OSError as error:
            if self.orders() != orders:
                raise ScalerError(f"cannot write {self._orders}: {error.strerror}") from None
            log.warning("cannot write %s (%s), so this holds only until a reboot", self._orders, error.strerror)


def replace_or_keep_in_memory(path: Path, content: str, durable: bool = False) -> None:
    """If the disk is full or read-only, it writes to the runtime folder, which readers try first, and still raises."""
    in_memory = exclusion.RUNTIME_DIR / path.name
    try:
        replace_file(path, content, durable)
    except OSError:
        with suppress(OSError):
            replace_file(in_memory, content)
        raise
    with suppress(OSError):
        in_memory.unlink()


def replace_file(path: Path, content: str, durable: bool = False) -> None:
    draft = path.with_suffix(".new")
    with draft.open("w", encoding="utf-8") as file:
        file.write(content)
        if durable:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
