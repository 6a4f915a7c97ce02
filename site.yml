---
- name: Provision the fabric, then validate it
  ansible.builtin.import_playbook: playbooks/site.yml
