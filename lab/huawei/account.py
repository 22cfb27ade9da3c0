"""The one account that the stand-in knows. None of this is a secret."""

from slurm_scaler.cloud.model import Flavor, Group

PROJECT = "0123456789abcdef0123456789abcdef"
SECRET_KEYS = {
    "LABFIRSTACCESSKEY000": "labFirstSecretKey00000000000000000000000",
    "LABSECONDACCESSKEY00": "labSecondSecretKey0000000000000000000000",
}
# As if made in the console.
GROUP = Group(
    id="5ca1e500-0000-4000-8000-000000000001",
    minimum=0,
    maximum=4,
    desired=0,
    configuration_id="c0f19000-0000-4000-8000-000000000001",
    configuration_name="node",
)
FLAVORS = {
    "c7.xlarge.4": Flavor(cpus=4, memory=16384),
    "c7.2xlarge.4": Flavor(cpus=8, memory=32768),
    "pi2.2xlarge.4": Flavor(cpus=8, memory=32768),  # with one GPU
    "s6.small.1": Flavor(cpus=1, memory=1024),
}
NODE_IMAGE = "1a9e0000-0000-4000-8000-000000000001"
NEWER_NODE_IMAGE = "1a9e0000-0000-4000-8000-000000000002"
GPU_NODE_IMAGE = "1a9e0000-0000-4000-8000-000000000003"
VPC = "09c00000-0000-4000-8000-000000000001"
SUBNETS = ("50b0e700-0000-4000-8000-000000000001", "50b0e700-0000-4000-8000-000000000002")
HOSTS = tuple(f"{service}.lab-1.cloud.test" for service in ("as", "ecs", "ces"))
