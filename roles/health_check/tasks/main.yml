---
- name: Install the health check
  ansible.builtin.include_tasks: install.yml
  when: health_check_reference is truthy
