"""An inventory that is valid, but where nothing answers, so each part fails in a way of its own."""

import yaml

from tests.unit.daemon.support import config_text

_CLOSED = "https://127.0.0.1:1"
_CLOUD = {"resource_manager": _CLOSED, "login": _CLOSED, "scoring_audience": _CLOSED, "storage_suffix": "test"}


def dead_site(**changes):
    """One host, `controller`, has both local parts. Each change is a host's further variables."""
    hosts = {
        "master": {"scaler_config": yaml.safe_load(config_text())},
        "controller": {
            "gpu_monitoring_kubeconfig": "/nowhere",
            "gpu_monitoring_sources": ["tke"],
            "aml_endpoint_workspace": {
                "subscription_id": "s",
                "resource_group": "g",
                "name": "w",
                "custom_cloud": _CLOUD,
            },
            "aml_endpoint_credentials": {"tenant_id": "tenant", "client_id": "client", "client_secret": "hunter2"},
        },
        "serving": {"tfs_logging_servers": [{"name": "rank", "image": "serving"}]},
    }
    members = {
        "slurm_master": "master",
        "gpu_clusters": "controller",
        "aml_workspaces": "controller",
        "tf_serving": "serving",
    }
    inventory = {group: {"hosts": {host: hosts[host] | changes.get(host, {})}} for group, host in members.items()}
    return {"all": {"vars": {"ansible_host": "127.0.0.1", "ansible_port": 1}}, **inventory}
