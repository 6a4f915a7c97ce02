---
argument_specs:
  main:
    short_description: Prepare container runtimes for RDMA jobs
    description:
      - Gives Docker's and Podman's containers unlimited locked memory and a larger /dev/shm by default. The settings
        are merged into the existing ones, a larger /dev/shm is kept, and the runtime checks the result before it is
        written. It installs no runtime, and skips any setting that dockerd is given as a flag.
      - Podman before 4.9 would refuse rootless containers with that limit, so where those are set up it is left out. Its
        containers inherit the caller's, which the role memlock raises.
      - containerd's containers inherit its own limit, which is raised in its unit. It has no setting for the size of
        /dev/shm, so a pod mounts a volume there.
      - Writes the CDI device C(railyard.fabric/rdma=all), which provides the RDMA device files, /etc/nccl.conf and the
        profile's variables. For runtimes without CDI, the variables are in /etc/railyard/job.env too.
    options:
      containers_runtimes:
        description: Any of C(docker), C(podman) and C(containerd). With none, the role does nothing.
        type: list
        elements: str
        default: []
      containers_shm_size:
        description: The minimum default size of a container's /dev/shm. Memory is allocated only as it is used.
        type: str
        default: 16g
      containers_restart_on:
        description:
          - Inventory names of the hosts where Docker and containerd may be restarted to apply the new settings. A busy
            node is refused, and so is a Docker that runs containers.
        type: list
        elements: str
        default: []
