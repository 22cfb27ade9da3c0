from __future__ import annotations

from ..plugin_utils._tfs.action import WithUsersFiles

ActionModule = WithUsersFiles
