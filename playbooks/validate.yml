---
- name: Check the inventory
  ansible.builtin.import_playbook: _check_inventory.yml

- name: Prove the fabric
  hosts: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric') }}"
  gather_facts: false
  # Root is needed only to log in as someone else.
  become: "{{ fabric_job_user | default('', true) not in ['', ansible_user | default(lookup('ansible.builtin.env', 'USER'), true)] }}"
  vars:
    ansible_pipelining: "{{ fabric_pipelining | default(true) }}"
  roles:
    - role: railyard.fabric.validate
