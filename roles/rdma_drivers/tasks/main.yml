---
- name: Plan the RDMA stack
  ansible.builtin.import_tasks: plan.yml

- name: Apply the plan
  ansible.builtin.import_tasks: apply.yml
