---
- name: Provision
  ansible.builtin.import_playbook: ../../playbooks/provision.yml

- name: See that check mode changed nothing
  hosts: fabric
  gather_facts: false
  tasks:
    - name: List what is new since the nodes were prepared
      ansible.builtin.command: find /etc /var/lib/dpkg/status /dev -cnewer /run/prepared ( -type f -o -name infiniband )
      register: news
      check_mode: false
      changed_when: false
      failed_when: news.stdout | length > 0
      when: ansible_check_mode
