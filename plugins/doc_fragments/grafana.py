from __future__ import annotations


class ModuleDocFragment:
    DOCUMENTATION = r"""
requirements: [grafana-client, grafana-foundation-sdk==0.0.21]
options:
  cluster:
    description: A name for the caller. The one that first placed a dashboard decides its folder.
    type: str
    required: true
  state:
    description: V(absent) does nothing unless O(grafana.remove_dashboards) is set.
    type: str
    choices: [present, absent]
    default: present
  grafana:
    description: The Grafana to write to, 8.2 or later.
    type: dict
    required: true
    suboptions:
      url: {description: Its address., type: str, required: true}
      token: {description: A service account token with the Editor role., type: str, required: true}
      folder: {description: The title of a top-level folder. By default GPU or Slurm., type: str}
      ca_file: {description: The authorities to trust instead of the public ones., type: path}
      remove_dashboards: {description: Confirms that no other cluster uses them., type: bool, default: false}
"""
