---
memlock_nofile: 1048576
memlock_services:
  - slurmd
  - containerd
  - docker
  - crio
  - podman
  - k3s
  - k3s-agent
  - rke2-agent
  - rke2-server
memlock_restart_on: []
