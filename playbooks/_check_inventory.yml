---
# Ansible skips a play that has no hosts and exits 0. This one has a host whatever the inventory and --limit are.
- name: Check the inventory
  hosts: all,localhost
  gather_facts: false
  become: false
  tags: always
  tasks:
    - name: Check the group and its variables
      railyard.fabric._check_inventory:
        group: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric', true) }}"
        will_report: "{{ __railyard_validates | default(false) and 'all' in ansible_run_tags and not ansible_check_mode }}"
      run_once: true # noqa: run-once[task]
