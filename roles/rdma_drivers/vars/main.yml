---
__rdma_drivers_packages:
  debian:
    - ibverbs-providers
    - ibverbs-utils
    - infiniband-diags
    - iproute2
    - kmod
    - libibverbs1
    - librdmacm1
    - perftest
    - python3-pyverbs
    - rdma-core
    - rdmacm-utils
  rhel:
    - infiniband-diags
    - iproute
    - kmod
    - libibverbs
    - libibverbs-utils
    - librdmacm
    - librdmacm-utils
    - perftest
    - python3-pyverbs
    - rdma-core

__rdma_drivers_node: "{{ lookup('railyard.fabric._planned', __rdma_drivers_plan.id, inventory_hostname) }}"
