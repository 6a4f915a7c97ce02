---
- name: Read the node's GPUs
  railyard.fabric._survey:
    role: gpudirect
    options:
      memory: "{{ gpudirect_memory }}"
      clear_acs: "{{ gpudirect_clear_acs | bool }}"
      change_on: "{{ gpudirect_change_on }}"

- name: Plan every node's GPUDirect settings
  railyard.fabric._plan_role:
    role: gpudirect
  run_once: true # noqa: run-once[task]
  register: __gpudirect_plan

- name: Set up peermem, ACS, the fabric manager and railyard-gpudirect.service
  railyard.fabric._gpudirect:
    plan: "{{ lookup('railyard.fabric._planned', __gpudirect_plan.id, inventory_hostname) }}"
  when: inventory_hostname in __gpudirect_plan.hosts
