---
- name: Install torch or NCCL where there is none
  ansible.builtin.include_tasks: install.yml
  when: allreduce_runtime_install | bool
