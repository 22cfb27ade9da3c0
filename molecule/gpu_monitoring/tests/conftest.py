from dataclasses import dataclass

import pytest
import yaml
from ansible_collections.mlfleet.ops.plugins.module_utils._gpu import cluster, settings, verify

from lab.gpu.site import GpuSite
from lab.workspace import ROOT, Workspace, wait_for

INVENTORY = yaml.safe_load((ROOT / "inventories/lab/group_vars/gpu_clusters.yml").read_text())


@dataclass
class Role:
    """The modules' logic with the lab's inventory, without the seconds that a playbook takes to start."""

    site: GpuSite

    def settings(self, *more_autoscalers, **changes):
        options = {name.removeprefix("gpu_monitoring_"): value for name, value in INVENTORY.items()}
        autoscalers = [*options["autoscalers"], *more_autoscalers]
        return settings.from_options({**options, "namespace": "gpu-monitoring", "autoscalers": autoscalers, **changes})

    def converge(self, *more_autoscalers, check=False, **changes):
        return cluster.converge(self.site.kube, self.settings(*more_autoscalers, **changes), check)

    def broken(self, *more_autoscalers, prometheus=None, **changes):
        prometheus = verify.Prometheus({"url": prometheus or self.site.workspace.facts["prometheus"]})
        found = verify.findings(self.site.kube, self.settings(*more_autoscalers, **changes), prometheus)
        return [f"{finding.link}: {finding.detail}" for finding in found if not finding.ok]

    def wait_for_broken(self, words, *more_autoscalers, **changes):
        wait_for(words, lambda: any(words in line for line in self.broken(*more_autoscalers, **changes)), 60)

    def wait_until_whole(self, *more_autoscalers, **changes):
        wait_for("verify to pass", lambda: not self.broken(*more_autoscalers, **changes), 60)


@pytest.fixture(scope="session")
def site():
    return GpuSite(Workspace.current())


@pytest.fixture
def role(site):
    yield Role(site)
    site.console(exporters_answer=True, metrics_api_fault="")
    Role(site).converge()
