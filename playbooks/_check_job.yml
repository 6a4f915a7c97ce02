---
- name: Check the inventory
  ansible.builtin.import_playbook: _check_inventory.yml
  vars:
    __railyard_validates: true

- name: Check the job on the nodes
  hosts: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric', true) }}"
  gather_facts: false
  vars:
    ansible_pipelining: "{{ fabric_pipelining | default(true) }}"
  tasks:
    - name: Read the job's commands
      railyard.fabric._read_launch:
      run_once: true # noqa: run-once[task]
      when: __railyard_workflow == 'preflight'

    - name: Gather facts, run the checks and write the report
      ansible.builtin.import_role:
        name: railyard.fabric.validate
