---
- name: Explain a failed job's log offline
  hosts: localhost
  gather_facts: false
  become: false
  tasks:
    - name: Read the log
      railyard.fabric._explain:
        path: "{{ fabric_log | default('') }}"
        selector: "{{ fabric_pods | default(omit) }}"
