---
# The stand-in's account (lab/huawei/account.py), and times short enough to watch.
scaler_config:
  user:
    ak: LABFIRSTACCESSKEY000
    sk: labFirstSecretKey00000000000000000000000
    project: 0123456789abcdef0123456789abcdef
    ca-file: /etc/lab-cloud-ca.pem
  as:
    endpoint: as.lab-1.cloud.test
    group: 5ca1e500-0000-4000-8000-000000000001
  metric:
    namespace: LAB.SLURM
  task:
    metric-report-period: 2
  slurm:
    stable-nodes: master
    stable-partition: stable
    variable-partition: burst
    scale-in-time: 8
    register-timeout-minutes: 0.6
    down-timeout-minutes: 0.1
    cpu: 4
  daemon:
    round-period: 1
    metrics-listen: 0.0.0.0:9817  # the lab's network is closed, and its Prometheus runs outside the master
