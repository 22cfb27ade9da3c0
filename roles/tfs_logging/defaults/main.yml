---
tfs_logging_state: present
tfs_logging_servers: []
tfs_logging_timezone: ""
tfs_logging_sampling: {}
tfs_logging_sampling_file: ""
tfs_logging_log: {}
tfs_logging_build: {}
tfs_logging_wait_for_build: true
tfs_logging_binary: {}
tfs_logging_before_switch: ""
tfs_logging_after_switch: ""
tfs_logging_retry_failed: false
tfs_logging_engine: docker
tfs_logging_engine_socket: ""
tfs_logging_dir: /var/lib/tfs-logging
tfs_logging_log_dir: /var/log/tfs-logging
