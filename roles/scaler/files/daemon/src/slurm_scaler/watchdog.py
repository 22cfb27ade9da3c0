from __future__ import annotations

import os
import socket
from contextlib import suppress


def feed() -> None:
    """Tells systemd that the loop still runs. Without these messages, systemd restarts the daemon."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as channel:
            channel.sendto(b"WATCHDOG=1", "\0" + address[1:] if address.startswith("@") else address)
