---
- name: See which packages are there
  ansible.builtin.command:
    argv: "{{ __rdma_drivers_query[__rdma_drivers_node.os_family] + __rdma_drivers_wanted }}"
  register: __rdma_drivers_found
  check_mode: false
  changed_when: false
  failed_when: false

- name: Install what is missing
  ansible.builtin.include_tasks: packages.yml
  when: __rdma_drivers_missing | length > 0 and not __rdma_drivers_node.vendor_stack

- name: Load the modules at boot
  ansible.builtin.template:
    src: modules.conf.j2
    dest: /etc/modules-load.d/railyard.conf
    mode: "0644"

- name: Make the soft-RoCE devices at boot
  ansible.builtin.template:
    src: soft-roce.rules.j2
    dest: /etc/udev/rules.d/90-railyard-soft-roce.rules
    mode: "0644"
    force: "{{ __rdma_drivers_node.all_rails_found }}"
  when: __rdma_drivers_node.soft_roce | length > 0

- name: Load the modules and make the devices now
  railyard.fabric._rdma_devices:
    modules: "{{ __rdma_drivers_modules }}"
    soft_roce: "{{ __rdma_drivers_node.soft_roce }}"
