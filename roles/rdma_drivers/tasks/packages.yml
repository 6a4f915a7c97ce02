---
- name: Keep the kernel's names for RDMA devices
  ansible.builtin.copy:
    content: |
      # railyard rdma_drivers, format 1. This empty file stops rdma-core's rule of the same name from renaming devices.
    dest: /etc/udev/rules.d/60-rdma-persistent-naming.rules
    mode: "0644"
    force: false
  when: "'rdma-core' in __rdma_drivers_missing"

# In check mode the package modules fail on a node whose package lists have never been fetched.
- name: Say which packages would be installed
  ansible.builtin.debug:
    msg: "Would install {{ __rdma_drivers_missing | join(', ') }}"
  changed_when: true
  when: ansible_check_mode

- name: Install the packages with apt
  ansible.builtin.apt:
    name: "{{ __rdma_drivers_missing }}"
    update_cache: true
    install_recommends: false
  when: not ansible_check_mode and __rdma_drivers_node.os_family == 'debian'

- name: Install the packages with dnf
  ansible.builtin.dnf:
    name: "{{ __rdma_drivers_missing }}"
  when: not ansible_check_mode and __rdma_drivers_node.os_family == 'rhel'
