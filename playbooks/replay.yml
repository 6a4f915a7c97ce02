---
- name: Diagnose a saved run again, with no cluster
  hosts: localhost
  gather_facts: false
  become: false
  tasks:
    - name: Diagnose
      railyard.fabric._replay:
        path: "{{ fabric_observations | default('') }}"
