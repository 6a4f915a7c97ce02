---
- name: Check the inventory
  ansible.builtin.import_playbook: _check_inventory.yml

- name: Provision the fabric
  hosts: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric') }}"
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: "{{ fabric_pipelining | default(true) }}"
  roles:
    - role: railyard.fabric.rdma_drivers
      tags: drivers
    - role: railyard.fabric.fabric_hosts
      tags: hosts
    - role: railyard.fabric.memlock
      tags: memlock
    - role: railyard.fabric.allreduce_runtime
      tags: runtime
    - role: railyard.fabric.job_env
      tags: env
