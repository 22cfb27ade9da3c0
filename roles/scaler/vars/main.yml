---
__scaler_config: >-
  {{ lookup('ansible.builtin.file', scaler_config_file, rstrip=false) if scaler_config_file else scaler_config }}

# The plays of site.yml hold the hosts of other roles too.
__scaler_masters: >-
  {{ ansible_play_hosts_all | select('in', groups['slurm_master']) if 'slurm_master' in group_names
     else ansible_play_hosts_all }}
