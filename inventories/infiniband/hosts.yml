---
# An example: sixteen nodes with four InfiniBand rails, of which only the first has IPoIB addresses.
fabric:
  hosts:
    gpu[01:16]:
  vars:
    fabric_transport: infiniband
    fabric_networks:
      - {name: ib0, cidrs: [192.0.2.0/24], devices: [mlx5_0]}
      - {name: ib1, devices: [mlx5_1]}
      - {name: ib2, devices: [mlx5_2]}
      - {name: ib3, devices: [mlx5_3]}
    fabric_job_user: trainer
    fabric_job_python: /opt/training/bin/python
