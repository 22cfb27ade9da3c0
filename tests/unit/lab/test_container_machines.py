from types import SimpleNamespace

from lab.huawei import account
from lab.huawei.resources import Resources
from lab.podman import Containers
from lab.slurm.nodes import ContainerMachines
from lab.workspace import LabError
from slurm_scaler.sim.clock import SimulatedClock


def test_the_stand_ins_activities_end_though_podman_fails(monkeypatch, capsys):
    def fail(*_arguments, **_options):
        raise LabError("podman exited with 125")

    monkeypatch.setattr(Containers, "boot", fail)
    monkeypatch.setattr(Containers, "destroy", fail)
    workspace = SimpleNamespace(name="unit", facts={"node_images": {account.NODE_IMAGE: "image"}})
    clock = SimulatedClock()
    group = Resources(clock, ContainerMachines(workspace)).make_by_hand(account.GROUP)

    group.set_desired(2)
    clock.sleep(100)
    assert (group.state.scaling, len(group.instances)) == (False, 2)

    group.remove(list(group.instances))
    clock.sleep(100)
    assert (group.state.scaling, group.instances, group.all_servers) == (False, {}, {})
    assert capsys.readouterr().out.count("podman exited with 125") == 4
