"""`python -m lab.slurm.pools INVENTORY`: a Slurm master that knows of GPUs, two node images and an empty account."""

from __future__ import annotations

import secrets
import sys

from lab.huawei import account
from lab.workspace import Workspace

from . import cluster


def up(workspace: Workspace, inventory: str) -> None:
    workspace.record(id=secrets.token_hex(4))
    cluster.start_master(workspace, "GresTypes=gpu\n", gres_conf="Name=gpu File=/dev/null\n")
    prepared = cluster.prepare_node_images(workspace, inventory, ["node-image", "gpu-image"])
    images = {
        account.NODE_IMAGE: prepared["node-image"],
        account.NEWER_NODE_IMAGE: prepared["node-image"],
        account.GPU_NODE_IMAGE: prepared["gpu-image"],
    }
    cluster.start_cloud(workspace, images, empty_account=True)


if __name__ == "__main__":
    up(Workspace.current(), sys.argv[1])
