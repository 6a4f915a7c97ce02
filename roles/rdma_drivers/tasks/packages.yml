---
- name: Create /etc/udev/rules.d, which an image without udev lacks
  ansible.builtin.file:
    path: /etc/udev/rules.d
    state: directory
    mode: "0755"
  when: __rdma_drivers_node.naming is string

- name: Pin the RDMA devices' names in /etc/udev/rules.d/60-rdma-persistent-naming.rules
  ansible.builtin.template:
    src: "{{ __rdma_drivers_node.naming }}-names.rules.j2"
    dest: /etc/udev/rules.d/60-rdma-persistent-naming.rules
    mode: "0644"
    force: false
  when: __rdma_drivers_node.naming is string

# In check mode the package modules fail on a node whose package lists have never been fetched.
- name: Report which packages would be installed
  ansible.builtin.debug:
    msg: "Would install {{ __rdma_drivers_node.packages | join(', ') }}"
  changed_when: true
  when: ansible_check_mode and __rdma_drivers_node.packages | length > 0

- name: Install the distribution's packages
  when: not ansible_check_mode and __rdma_drivers_node.packages | length > 0
  block:
    - name: Install the packages with apt
      ansible.builtin.apt:
        name: "{{ __rdma_drivers_node.packages }}"
        update_cache: true
        install_recommends: false
      when: __rdma_drivers_node.os_family == 'debian'

    - name: Install the packages with dnf
      ansible.builtin.dnf:
        name: "{{ __rdma_drivers_node.packages }}"
      when: __rdma_drivers_node.os_family == 'rhel'

- name: Install the missing RDMA tools that upgrade nothing
  railyard.fabric._rdma_tools:
    host: "{{ inventory_hostname }}"
    os_family: "{{ __rdma_drivers_node.os_family }}"
    packages: "{{ __rdma_drivers_node.tools }}"
  when: __rdma_drivers_node.tools | length > 0

- name: Set up DOCA
  ansible.builtin.include_tasks: doca.yml
  when: __rdma_drivers_node.doca_repository is mapping
