---
- name: Boot the VMs
  hosts: localhost
  gather_facts: false
  strategy: ansible.builtin.linear
  tasks:
    - name: Boot the VMs
      ansible.builtin.command:
        argv: ["{{ ansible_playbook_python }}", -m, lab, up]
        chdir: "{{ playbook_dir }}/../.."
      changed_when: true
