"""A real Kubernetes control plane and Prometheus, with stand-ins for nodes, exporters and Grafana."""
