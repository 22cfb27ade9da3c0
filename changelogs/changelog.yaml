---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-31"
    changes:
      major_changes:
        - >-
          scaler - bursts a Slurm partition into a Huawei Cloud scaling group. It reads the Java scaler's
          scalerConfig.yaml unchanged; docs/scaler.md has the steps for coming from the jar.
        - >-
          gpu_monitoring - gives a TKE or other Kubernetes cluster its GPU exporter, HPAs on GPU metrics, alerts
          and Grafana dashboards.
        - >-
          aml_endpoint - declares Azure ML online endpoints, deployments and traffic, and sizes workers,
          concurrency, timeout and instances for a load.
        - >-
          tfs_logging - builds TF Serving with a sampled prediction log (format 1), sets its time zone,
          and rolls it out one host at a time. It reads an existing TfsModel.properties.
