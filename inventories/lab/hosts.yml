---
# The two VMs of `make lab-up`.
fabric:
  hosts:
    node1:
    node2:
  vars:
    ansible_user: root
    ansible_python_interpreter: /usr/bin/python3
    ansible_ssh_common_args: -F /var/lib/railyard-lab/vms/ssh_config
    fabric_transport: soft_roce
    fabric_networks:
      - 192.0.2.0/24
      - 203.0.113.0/24
    fabric_job_user: trainer
