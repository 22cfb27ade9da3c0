from __future__ import annotations

from dataclasses import dataclass

from .._common.errors import RefusalError
from .._common.failures import Failures


@dataclass(frozen=True)
class TfsFailures(Failures):
    retry_variable: str = "tfs_logging_retry_failed"

    def refuse_an_old_failure(self, message: str) -> None:
        """For a failure that an earlier version of the role recorded in a format of its own."""
        if not self.retry:
            raise RefusalError(
                "The same change failed before, so it was not tried again. Correct the settings, or try it again "
                f"with -e {self.retry_variable}=true. The earlier failure was:\n{message}"
            )
