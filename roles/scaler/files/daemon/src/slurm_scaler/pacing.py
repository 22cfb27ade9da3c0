"""When the next round is due. Between rounds Slurm gets only a cheap poll, and the cloud none."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

from .clock import Clock
from .errors import SlurmError
from .slurm.model import PollResult, Slurm

# However slow Slurm is, it spends no more than about this share of its time on us.
_SHARE_OF_SLURMS_TIME = 0.2
_MAX_PAUSE_SECONDS = 60
# The tightest limit known of Huawei's gateway is 200 calls in five minutes for each API. This allows 170.
_CALLS_IN_A_BURST = 20
_CALLS_PER_SECOND = 0.5
# A burst of submissions is taken as one once it pauses. The first growth waits little, the next longer.
_BURST_PAUSE_SECONDS = 0.2
_FIRST_BURST_SECONDS = 2
_LATER_BURST_SECONDS = 10
_SAME_BURST_SECONDS = 30


class Pacer:
    def __init__(self, slurm: Slurm, clock: Clock, poll_period: float) -> None:
        self._slurm = slurm
        self._clock = clock
        self._poll_period = poll_period
        self._seen = PollResult()
        # The last two of each. Slurm counts as slow only if both were, so one slow answer delays nothing further.
        self._poll_seconds = deque([0.0], maxlen=2)
        self._read_seconds = deque([0.0], maxlen=2)
        self._calls_left: float = _CALLS_IN_A_BURST
        self._counted_at = self._earliest = clock.monotonic()
        self._grew_at: float | None = None

    def note_round(self, cloud_calls: int, slurm_seconds: float, grew: bool) -> None:
        now = self._clock.monotonic()
        refilled = self._calls_left + (now - self._counted_at) * _CALLS_PER_SECOND
        self._calls_left, self._counted_at = min(refilled, _CALLS_IN_A_BURST) - cloud_calls, now
        for_cloud = max(cloud_calls - self._calls_left, 0) / _CALLS_PER_SECOND
        self._read_seconds.append(slurm_seconds)
        for_slurm = min(self._read_seconds) * (1 / _SHARE_OF_SLURMS_TIME - 1)
        self._earliest = now + max(for_cloud, min(for_slurm, _MAX_PAUSE_SECONDS))
        if grew:
            self._grew_at = now

    def wait(self, seconds: float, for_nodes: bool, wake_up: Callable[[], bool]) -> None:
        """Returns after `seconds`, or sooner if a job arrives, a node joins or `wake_up` says so."""
        deadline = self._clock.monotonic() + seconds
        while (left := deadline - self._clock.monotonic()) > 0:
            self._clock.sleep(min(left, self._pause(self._poll_period)))
            if self._poll_shows_change(for_nodes):
                self._wait_for_end_of_burst()
                break
            if wake_up():
                break
        self.sleep(0)

    def sleep(self, seconds: float) -> None:
        self._clock.sleep(max(seconds, self._earliest - self._clock.monotonic()))

    def _wait_for_end_of_burst(self) -> None:
        now = self._clock.monotonic()
        recently_grew = self._grew_at is not None and now - self._grew_at < _SAME_BURST_SECONDS
        deadline = now + (_LATER_BURST_SECONDS if recently_grew else _FIRST_BURST_SECONDS)
        while self._clock.monotonic() + (pause := self._pause(_BURST_PAUSE_SECONDS)) <= deadline:
            self._clock.sleep(pause)
            if not self._poll_shows_change(for_nodes=False):
                return

    def _poll_shows_change(self, for_nodes: bool) -> bool:
        started = self._clock.monotonic()
        try:
            result = self._slurm.poll(for_nodes)
        except SlurmError:
            return False  # the next round will get the same error, and report it
        finally:
            self._poll_seconds.append(self._clock.monotonic() - started)
        seen, self._seen = self._seen, PollResult(result.jobs, result.nodes if for_nodes else self._seen.nodes)
        return not result.jobs <= seen.jobs or self._seen.nodes != seen.nodes

    def _pause(self, seconds: float) -> float:
        return max(seconds, min(min(self._poll_seconds) / _SHARE_OF_SLURMS_TIME * 2, _MAX_PAUSE_SECONDS))
