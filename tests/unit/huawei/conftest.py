import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._huawei import converge

from lab import web
from tests.unit.huawei.support import Cloud


@pytest.fixture
def cloud(monkeypatch):
    cloud = Cloud()
    monkeypatch.setattr(converge, "time", cloud.clock)  # a wait for the group's lock lets its activity go on
    with web.serve(lambda request: cloud.answer(request)) as port:  # noqa: PLW0108
        cloud.endpoint = f"http://127.0.0.1:{port}"
        yield cloud
