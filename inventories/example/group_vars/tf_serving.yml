---
tfs_logging_timezone: Asia/Shanghai
tfs_logging_sampling: {default: 1/100000, models: {_A_: 1/10000, _B_: 1/10000}}

# Define our_build_command beside this file: docs/tfs_logging.md says what it must do.
tfs_logging_build:
  host: builder.example.com
  image: tensorflow/serving:2.19.1-devel
  command: "{{ our_build_command }}"

tfs_logging_servers:
  - name: rank
    image: tensorflow/serving:2.19.1
    ports: ["8208:8500"]
    volumes: ["/models/rank:/models/rank:ro"]
    args: [--model_config_file=/models/rank/model.config]
