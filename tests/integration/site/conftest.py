import json

import pytest

from tests.installed import NEWEST, PINNED
from tests.playbooks import play


@pytest.fixture(params=[PINNED, NEWEST], ids=["pinned", "newest"])
def programs(request):
    return request.param


@pytest.fixture
def run(tmp_path, programs):
    def run(playbook, inventory, *options, **how):
        (tmp_path / "hosts.json").write_text(json.dumps(inventory))
        return play(playbook, *options, inventory=tmp_path / "hosts.json", programs=programs, **how)

    return run
