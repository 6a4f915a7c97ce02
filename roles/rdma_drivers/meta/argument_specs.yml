---
argument_specs:
  main:
    short_description: Install and load the distribution's RDMA stack
    description:
      - Installs rdma-core with its providers and tools, pyverbs and perftest, and loads the kernel modules now and at
        boot. With C(fabric_transport=soft_roce) it makes a device on each rail, now and whenever the interface appears.
      - It never unloads a module, and installs only the packages that are missing. It does nothing on a C(tcp) fabric.
        On a node with NVIDIA's OFED stack it installs nothing, and only loads C(ib_uverbs) and C(rdma_ucm).
      - rdma-core renames devices at the next boot. Where this role installs it, devices keep the kernel's names, so
        that the job profile stays right.
    options:
      rdma_drivers_extra_packages:
        description: More packages to install, such as Ubuntu's linux-modules-extra for the running kernel.
        type: list
        elements: str
        default: []
      rdma_drivers_extra_modules:
        description: More kernel modules to load, such as the driver of an adapter that is not a ConnectX.
        type: list
        elements: str
        default: []
