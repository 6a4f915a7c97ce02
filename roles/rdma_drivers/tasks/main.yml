---
- name: Look at the node's adapters and interfaces
  railyard.fabric._survey:

- name: Decide what each node needs
  railyard.fabric._plan_role:
    role: rdma_drivers
  run_once: true # noqa: run-once[task]
  register: __rdma_drivers_plan

- name: Set up the RDMA stack
  ansible.builtin.include_tasks: stack.yml
  when: inventory_hostname in __rdma_drivers_plan.hosts
