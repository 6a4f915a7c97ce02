---
- name: Observe the node as its job would see it
  railyard.fabric._observe:
    path_timeout: "{{ validate_path_timeout }}"
    startup_timeout: "{{ validate_startup_timeout }}"
    allreduce_timeout: "{{ validate_allreduce_timeout }}"
    lease: "{{ validate_lease }}"

- name: Probe in rounds, then report
  ansible.builtin.import_tasks: plan.yml
