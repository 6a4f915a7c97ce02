---
- name: Provision the fabric
  ansible.builtin.import_playbook: provision.yml
  vars:
    __railyard_validates: true

# A dry run provisions nothing, so validating after it would report what it has just offered to fix.
- name: Validate the fabric
  ansible.builtin.import_playbook: validate.yml
  when: not ansible_check_mode
