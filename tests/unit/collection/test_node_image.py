import pytest
from ansible_collections.mlfleet.ops.plugins.module_utils._scaler import node_image


@pytest.mark.parametrize(
    ("hosts", "expected"),
    [
        (["m1"], "m1:7002"),
        (["m1(10.0.0.5)", "m2", "m3(m3.internal)"], "10.0.0.5:7002,m2:7002,m3.internal:7002"),
        (["m1(fd00::5)", "m2(fd00::6)"], "[fd00::5]:7002,[fd00::6]:7002"),
    ],
)
def test_a_new_node_knows_every_controller_and_its_topology(hosts, expected):
    master = {f"SlurmctldHost[{index}]": host for index, host in enumerate(hosts)}
    master |= {"SlurmctldParameters": "enable_configless", "SlurmctldPort": "7002-7005"}
    wanted = node_image.Wanted("", b"", ["burst"], {"Topology": "default:root:leaf"}, configless=True)
    assert node_image.slurmd_options(wanted, master) == (
        f"-Z --conf 'Topology=default:root:leaf Feature=burst' --conf-server {expected}"
    )
