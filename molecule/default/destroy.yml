---
- name: Remove the VMs
  hosts: localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Remove the VMs
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, down]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
