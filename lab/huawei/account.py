"""The one account that the stand-in knows. None of this is a secret."""

from slurm_scaler.cloud.model import Flavor, Group

PROJECT = "0123456789abcdef0123456789abcdef"
SECRET_KEYS = {
    "LABFIRSTACCESSKEY000": "labFirstSecretKey00000000000000000000000",
    "LABSECONDACCESSKEY00": "labSecondSecretKey0000000000000000000000",
}
GROUP = Group(
    id="5ca1e500-0000-4000-8000-000000000001",
    minimum=0,
    maximum=4,
    desired=0,
    configuration_id="c0f19000-0000-4000-8000-000000000001",
    configuration_name="node",
)
FLAVOR = Flavor(cpus=4, memory=16384)
HOSTS = tuple(f"{service}.lab-1.cloud.test" for service in ("as", "ecs", "ces"))
