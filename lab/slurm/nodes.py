from __future__ import annotations

from lab.podman import Containers
from lab.workspace import Workspace


class ContainerMachines:
    """The stand-in's servers: containers of the images that playbooks/scaler_node_image.yml prepared."""

    def __init__(self, workspace: Workspace) -> None:
        self.nodes_join = True
        self._workspace = workspace
        self._containers = Containers(workspace)
        self._hostnames: dict[str, str] = {}

    def boot(self, server_id: str, hostname: str, image: str) -> str:
        self._hostnames[server_id] = hostname
        init = () if self.nodes_join else ("--unit=basic.target",)
        return self._containers.boot(hostname, self._workspace.facts["node_images"][image], init=init)

    def destroy(self, server_id: str) -> None:
        self._containers.destroy(self._hostnames.pop(server_id))
