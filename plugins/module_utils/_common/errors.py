"""The errors that are shown to the user as a message, without a traceback."""

from __future__ import annotations

from typing import Any


class RefusalError(Exception):
    """Its message says what is wrong and how to fix it. `details` become keys of the module's result."""

    def __init__(self, message: str, **details: Any) -> None:
        super().__init__(message)
        self.details = details


class ServiceError(RefusalError):
    """A call to an HTTP service failed. `status` is None if no answer came, and `code` is the service's own."""

    def __init__(self, message: str, status: int | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code

    @property
    def refused(self) -> bool:
        """The service understood the request and said no. In every other case, a write may have taken effect."""
        return self.status is not None and 400 <= self.status < 500 and self.status not in (408, 429)
