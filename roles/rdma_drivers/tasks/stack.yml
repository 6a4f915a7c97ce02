---
- name: Install what is missing
  ansible.builtin.include_tasks: packages.yml
  when: __rdma_drivers_node.install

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
    modules: "{{ __rdma_drivers_node.modules }}"
    soft_roce: "{{ __rdma_drivers_node.soft_roce }}"
    host: "{{ inventory_hostname }}"
    doca: "{{ __rdma_drivers_node.doca }}"
    reload_on: "{{ rdma_drivers_reload_on }}"
    reboot_on: "{{ rdma_drivers_reboot_on }}"
  register: __rdma_drivers_loaded

- name: Reboot for the installed driver
  ansible.builtin.include_tasks: reboot.yml
  when: __rdma_drivers_loaded.reboot
