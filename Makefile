# Needs Debian 12. The lab needs root, so other users are asked for sudo.
BIN := .venv/bin
# For test-gpu: the caller's own, found before the virtual environment is put on PATH.
PYTHON := $(shell command -v python3)
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env --set-home PYTHONDONTWRITEBYTECODE=1)
# How many namespace clusters test-nodes runs at once. Each wants two cores, since some tests compare speeds.
JOBS := 0

export PATH := $(CURDIR)/$(BIN):$(PATH):/usr/sbin:/sbin
export LC_ALL := C.UTF-8
export ANSIBLE_COLLECTIONS_PATH := $(CURDIR)/collections

.PHONY: demo lab-up lab-down test test-all lint test-unit test-quick test-machines test-nodes test-install test-roles \
	test-pods lint-and-test-pods test-vm test-debian13 test-long test-faults test-gpu bench docs setup setup-all system-packages

demo: setup-all
	$(SUDO) $(BIN)/python -m lab demo

lab-up: setup-all
	$(SUDO) $(BIN)/python -m lab up

lab-down: setup
	$(SUDO) $(BIN)/python -m lab down

test: lint test-unit test-quick

test-all: lint-and-test-pods test-unit test-quick test-machines test-nodes test-install test-roles test-vm

# The linters use one core, and the pods' tests mostly wait.
lint-and-test-pods: setup-all
	$(MAKE) --jobs=2 --output-sync lint test-pods

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=collections $(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/ansible-lint --offline < /dev/null

test-unit: setup
	$(BIN)/pytest --numprocesses auto tests/unit

test-quick: setup
	$(SUDO) $(BIN)/pytest tests/quick

test-machines: setup-all
	$(SUDO) $(BIN)/pytest --numprocesses auto --dist loadgroup tests/machines -m 'not long'

test-nodes: setup-all
	$(SUDO) $(BIN)/pytest --numprocesses $(JOBS) tests/nodes -m 'not long'

test-install: setup-all
	$(SUDO) $(BIN)/pytest --numprocesses 2 --dist loadfile tests/install -m 'not long'

test-roles: setup-all
	$(SUDO) $(BIN)/pytest --numprocesses 2 --dist loadfile tests/roles -m 'not long'

test-pods: setup-all
	$(SUDO) $(BIN)/pytest tests/pods -m 'not long'

test-vm: setup-all
	$(SUDO) $(BIN)/python -m lab molecule test
	$(SUDO) $(BIN)/pytest tests/vms -m 'not long'

test-debian13: setup-all
	$(SUDO) $(BIN)/pytest --debian 13 tests/vms/test_faults.py tests/vms/test_hard_conditions.py tests/vms/test_modules.py

test-long: setup-all
	$(SUDO) $(BIN)/pytest tests/machines tests/nodes tests/install tests/roles tests/pods tests/vms -m long

test-faults: setup-all
	$(SUDO) $(BIN)/pytest --all-faults tests/nodes/test_faults.py tests/nodes/test_launch.py tests/nodes/test_nccl.py tests/pods/test_faults.py \
		tests/vms/test_faults.py tests/vms/test_pods.py

test-gpu:
	$(PYTHON) -B -m tests.gpu.two_nodes $(GPU_OPTIONS)

bench: setup-all
	$(SUDO) $(BIN)/python -m bench $(BENCH)

docs: setup
	PYTHONPATH=collections $(BIN)/python -m tools.generate_docs

setup: .venv/installed

setup-all: setup
	$(call apt-install,$(shell cat lab/apt-packages-all.txt))

system-packages:
	$(call apt-install,$(shell cat lab/apt-packages.txt))

define apt-install
@if [ "$$(dpkg-query -W -f '$${db:Status-Status}\n' $(1) 2>&1 | sort -u)" != installed ]; then \
    echo "Installing system packages"; \
    $(SUDO) apt-get -qq update; \
    $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends $(1); \
fi
endef

.venv/installed: requirements-dev.txt | system-packages
	/usr/bin/python3 -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	touch $@
