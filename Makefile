# Needs Debian 12. The lab needs root, so other users are asked for sudo.
BIN := .venv/bin
# For test-gpu: the caller's own, found before the virtual environment is put on PATH.
PYTHON := $(shell command -v python3)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env --set-home PYTHONDONTWRITEBYTECODE=1)
APT_PACKAGES := $(shell cat lab/apt-packages.txt)

export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/sbin:/sbin
export LC_ALL := C.UTF-8
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/collections

.PHONY: demo lab-up lab-down test lint test-unit test-nodes test-install test-roles test-vm test-debian13 test-long test-faults test-gpu bench docs setup system-packages

demo: setup
	$(SUDO) $(BIN)/python -m lab demo

lab-up: setup
	$(SUDO) $(BIN)/python -m lab up

lab-down: setup
	$(SUDO) $(BIN)/python -m lab down

test: lint test-unit test-nodes

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=collections $(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/ansible-lint --offline < /dev/null

test-unit: setup
	$(BIN)/pytest tests/unit

test-nodes: setup
	$(SUDO) $(BIN)/pytest tests/nodes -m 'not long'

test-install: setup
	$(SUDO) $(BIN)/pytest tests/install -m 'not long'

test-roles: setup
	$(SUDO) $(BIN)/pytest tests/roles

test-vm: setup
	$(SUDO) $(BIN)/python -m lab molecule test
	$(SUDO) $(BIN)/pytest tests/vms -m 'not long'

test-debian13: setup
	$(SUDO) $(BIN)/pytest --debian 13 tests/vms/test_faults.py tests/vms/test_hard_conditions.py tests/vms/test_modules.py

test-long: setup
	$(SUDO) $(BIN)/pytest tests/nodes tests/install tests/vms -m long

test-faults: setup
	$(SUDO) $(BIN)/pytest --all-faults tests/nodes/test_faults.py tests/nodes/test_launch.py tests/nodes/test_nccl.py tests/vms/test_faults.py

test-gpu:
	$(PYTHON) -B -m tests.gpu.two_nodes $(GPU_OPTIONS)

bench: setup
	$(SUDO) $(BIN)/python -m bench $(BENCH)

docs: setup
	PYTHONPATH=collections $(BIN)/python -m tools.generate_docs

setup: .venv/installed

system-packages:
	@if [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(APT_PACKAGES) 2>&1 | sort -u)" != installed ]; then \
	    echo "Installing system packages"; \
	    $(SUDO) apt-get -qq update; \
	    $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(APT_PACKAGES); \
	fi

.venv/installed: requirements-dev.txt | system-packages
	/usr/bin/python3 -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
