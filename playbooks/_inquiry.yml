---
- name: Check the inventory
  ansible.builtin.import_playbook: _check_inventory.yml
  vars:
    __railyard_validates: true

- name: Ask the nodes about the job
  hosts: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric', true) }}"
  gather_facts: false
  vars:
    ansible_pipelining: "{{ fabric_pipelining | default(true) }}"
  tasks:
    - name: Read the job's commands
      railyard.fabric._read_launch:
      run_once: true # noqa: run-once[task]
      when: not __railyard_job_runs

    - name: Observe
      ansible.builtin.import_role:
        name: railyard.fabric.validate
        tasks_from: observe.yml

    - name: Ask in rounds
      ansible.builtin.import_role:
        name: railyard.fabric.validate
        tasks_from: inquiry.yml

    - name: Report
      railyard.fabric._report_inquiry:
      run_once: true # noqa: run-once[task]
