---
- name: Find out why a running job hangs
  ansible.builtin.import_playbook: _check_job.yml
  vars:
    __railyard_workflow: inspect
