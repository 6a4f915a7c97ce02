---
- name: Check a job's Kubernetes manifest
  hosts: all,localhost
  gather_facts: false
  become: false
  tasks:
    - name: Check the launch here, if it is a manifest
      railyard.fabric._check_manifest:
      register: __railyard_manifest
      run_once: true # noqa: run-once[task]

- name: Check a job's launch settings against the cluster
  ansible.builtin.import_playbook: _check_job.yml
  vars:
    __railyard_workflow: preflight
  when: not __railyard_manifest.is_manifest | default(false)
