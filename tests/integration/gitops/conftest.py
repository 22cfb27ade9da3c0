from tests.unit.gitops.support import copy, host  # noqa: F401
