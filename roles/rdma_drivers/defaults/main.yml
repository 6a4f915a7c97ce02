---
rdma_drivers_extra_packages: []
rdma_drivers_extra_modules: []
