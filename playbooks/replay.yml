---
- name: Replay a saved run offline
  hosts: localhost
  gather_facts: false
  become: false
  tasks:
    - name: Diagnose the saved observations
      railyard.fabric._replay:
        path: "{{ fabric_observations | default('') }}"
