---
- name: Check a job's launch settings against the cluster
  ansible.builtin.import_playbook: _check_job.yml
  vars:
    __railyard_workflow: preflight
