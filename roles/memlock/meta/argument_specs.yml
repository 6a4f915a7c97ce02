---
argument_specs:
  main:
    short_description: Raise the limits on locked memory and open files
    description:
      - Gives unlimited locked memory to PAM logins, root's too, and to systemd services. Logins and the services
        listed also get more open files.
      - A running service keeps its old limits. The role names each such service, and restarts it only with consent
        and on an idle node.
      - Slurm jobs get the limits of the host that submitted them, unless slurm.conf has
        C(PropagateResourceLimitsExcept=MEMLOCK). This role does not edit slurm.conf.
    options:
      memlock_nofile:
        description: The limit on open files. Logins and services that already have a higher one keep it.
        type: int
        default: 1048576
      memlock_services:
        description: The services that start jobs. Those that are not installed are skipped.
        type: list
        elements: str
        default: [slurmd, containerd, docker, crio, podman, k3s, k3s-agent, rke2-agent, rke2-server]
      memlock_restart_on:
        description:
          - Inventory names of the hosts where services with old limits may be restarted. Restarting a container
            runtime can end its containers.
        type: list
        elements: str
        default: []
