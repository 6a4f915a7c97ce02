---
name: CI

"on":
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [lint-and-test-pods, test-unit, test-quick, test-machines, test-nodes, test-install, test-roles, test-vm]
    # The lab needs Debian 12, namespaces and mounts.
    container:
      image: debian:12
      options: --privileged --init
    env:
      # The default build of torch does not fit a runner's disk.
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
    steps:
      - name: Install what the Makefile needs
        run: apt-get update && apt-get install --yes --no-install-recommends bzip2 ca-certificates git make python3

      - uses: actions/checkout@v4

      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba

      - run: make ${{ matrix.target }}
