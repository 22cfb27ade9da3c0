---
namespace: mlfleet
name: ops
version: 0.2.0
description: Run ML infrastructure from Git
readme: README.md
authors: [mlfleet.ops contributors]
license: [GPL-3.0-or-later]
tags: [cloud, infrastructure, monitoring, slurm, kubernetes, gpu]
dependencies: {}
build_ignore:
  - ".*"
  - "*.tar.gz"
  - Makefile
  - ansible.cfg
  - benchmarks
  - collections
  - inventories/lab
  - lab
  - molecule
  - pyproject.toml
  - requirements
  - scripts
  - tests
