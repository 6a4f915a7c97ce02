---
namespace: railyard
name: fabric
version: 0.1.0
readme: README.md
authors:
  - The Railyard contributors
description: Configure the RDMA fabric of a training cluster, prove it with real traffic, and name the cause of faults.
license:
  - GPL-3.0-or-later
tags:
  - infrastructure
  - linux
  - networking
  - infiniband
  - rdma
  - nccl
dependencies: {}
repository: https://example.invalid/railyard
build_ignore:
  - "*.tar.gz"
  - .ansible
  - .ansible-lint
  - .ci
  - .github
  - .gitignore
  - .mypy_cache
  - .pytest_cache
  - .ruff_cache
  - .venv
  - Makefile
  - ansible.cfg
  - awx
  - bench
  - collections
  - execution-environment.yml
  - inventories/lab
  - lab
  - molecule
  - playbooks/collections
  - pyproject.toml
  - manifests
  - reports
  - requirements-dev.txt
  - site.yml
  - tests
  - tools
