---
- name: Plan OpenSM's configuration
  railyard.fabric._plan_opensm:
    hosts: "{{ opensm_hosts }}"
    partitions: "{{ opensm_partitions }}"
    options: "{{ opensm_options }}"
  register: __opensm_plan

- name: Set up the chosen hosts
  ansible.builtin.include_tasks: subnets.yml
  when: __opensm_plan.id is defined
