---
ancestor: null
releases:
  0.1.0:
    release_date: "2026-12-31"
    changes:
      major_changes:
        - >-
          scaler - bursts Slurm into Huawei Cloud scaling groups, which it can also make: CPU, GPU and spot pools.
          It reads the Java scaler's scalerConfig.yaml unchanged; docs/scaler.md has the steps for coming from the jar.
          Its state has format 2, and it reads format 1 too.
        - scaler replay - tells the waits and the cost of an idle time, from sacct output or an SWF file.
        - >-
          gpu_monitoring - gives a TKE or other Kubernetes cluster its GPU exporter, HPAs on GPU metrics, alerts
          and Grafana dashboards.
        - >-
          aml_endpoint - declares Azure ML online endpoints, deployments and traffic, and sizes workers,
          concurrency, timeout and instances for a load.
        - >-
          tfs_logging - builds TF Serving with a sampled prediction log (format 1), sets its time zone,
          and rolls it out one host at a time. It reads an existing TfsModel.properties.
        - gitops - has a host pull the site from Git on a timer, and undo or report drift.
        - site.yml validates every role's variables before any change, and verify.yml reports on every outcome.
