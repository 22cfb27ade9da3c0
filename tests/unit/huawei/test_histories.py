"""Any sequence of inventories, with a scaler and an operator at work between the runs."""

import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._common.errors import RefusalError
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lab.huawei import account

POOL = st.builds(
    lambda limits, image: {"minimum": min(limits), "maximum": max(limits), "image": image},
    st.tuples(st.integers(0, 2), st.integers(0, 5)),
    st.sampled_from([account.NODE_IMAGE, account.NEWER_NODE_IMAGE]),
)
TURN = st.tuples(
    st.sampled_from(["prepared", "present", "absent"]),
    st.dictionaries(st.sampled_from("ab"), POOL, min_size=1),
    st.integers(0, 5),
    st.booleans(),
)


@settings(max_examples=20, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(TURN, min_size=2, max_size=4))
def test_no_run_costs_a_server_or_undoes_a_pause(cloud, turns):
    cloud.resources.groups.clear()
    cloud.resources.settings.clear()
    cloud.resources.configurations.clear()
    for state, pools, size, paused in turns:
        servers = set(cloud.resources.servers)
        before = {group: group.state for group in cloud.resources.groups.values()}
        try:
            predicted = cloud.run(state, check=True, pools=pools)
        except RefusalError:
            assert state == "prepared"
            with pytest.raises(RefusalError, match="no longer declared"):
                cloud.run(state, pools=pools)
            continue
        changes = cloud.run(state, pools=pools).changes
        assert state == "prepared" or changes == predicted.changes
        cloud.clock.sleep(100)
        assert cloud.run(state, pools=pools).changes == []

        assert servers <= set(cloud.resources.servers)
        for group, old in before.items():
            assert group.state.desired == max(old.desired, group.state.minimum)
            assert old.enabled or not group.state.enabled
        for group in cloud.resources.groups.values():
            assert {row.configuration_id for row in group.instances.values()} <= cloud.resources.configurations.keys()
            group.set_enabled(True)
            group.set_desired(min(max(size, group.state.minimum), group.state.maximum))
            cloud.clock.sleep(100)
            group.set_enabled(not paused)
