---
- name: "{{ __validate_plan.title }}"
  railyard.fabric._probe:

- name: Plan again
  ansible.builtin.import_tasks: plan.yml
