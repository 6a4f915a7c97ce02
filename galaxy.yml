--- # noqa: galaxy[no-repository]
namespace: railyard
name: fabric
version: 0.2.0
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
# The project has no public address yet. Galaxy refuses a collection without `repository`: see docs/contributing.md.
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
