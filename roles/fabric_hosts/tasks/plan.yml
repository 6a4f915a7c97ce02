---
- name: Read the node's names and addresses
  railyard.fabric._survey:
    options:
      hostname: "{{ fabric_hosts_hostname if fabric_hosts_set_hostname | bool else '' }}"
      repoint: "{{ fabric_hosts_repoint_hostname | bool }}"

- name: Plan every node's names
  railyard.fabric._plan_role:
    role: fabric_hosts
  run_once: true # noqa: run-once[task]
  register: __fabric_hosts_plan
