---
- name: Find out why a running job hangs
  ansible.builtin.import_playbook: "{{ '_inspect_pods.yml' if fabric_pods is defined else '_check_job.yml' }}"
  vars:
    __railyard_workflow: inspect
