---
# An example: eight nodes with two RoCE rails. The second is routed, with a subnet for each rack.
fabric:
  hosts:
    rack1-gpu[1:4]:
    rack2-gpu[1:4]:
  vars:
    fabric_transport: roce
    fabric_networks:
      - {name: rail0, cidrs: [192.0.2.0/24], mtu: 9000}
      - {name: rail1, cidrs: [203.0.113.0/25, 203.0.113.128/25], mtu: 9000}
    fabric_job_user: trainer
    # These nodes have no torch outside containers.
    allreduce_runtime_install: true
    job_env_overrides:
      # DSCP 26 with ECN. It must be the class that the switches keep lossless.
      NCCL_IB_TC: 106
