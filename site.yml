---
- name: Provision the fabric, then prove it
  ansible.builtin.import_playbook: playbooks/site.yml
