---
- name: Add the DOCA repository
  railyard.fabric._doca_repository:
    repository: "{{ __rdma_drivers_node.doca_repository }}"
    host: "{{ inventory_hostname }}"
    installing: "{{ __rdma_drivers_node.doca_package is string }}"
  register: __rdma_drivers_repository

- name: Install DOCA
  when: __rdma_drivers_repository.ready and __rdma_drivers_node.doca_package is string
  environment:
    # The firmware updater's package would flash the NICs while it is installed.
    RUN_FW_UPDATER: "no"
  block:
    - name: Report that DOCA would be installed
      ansible.builtin.debug:
        msg: >-
          Would install {{ __rdma_drivers_node.doca_package }}. A driver that is loaded now would then need a reload
          (rdma_drivers_reload_on) or a reboot (rdma_drivers_reboot_on).
      changed_when: true
      when: ansible_check_mode

    - name: Install DOCA with apt
      ansible.builtin.apt:
        name: "{{ __rdma_drivers_node.doca_package }}"
        update_cache: true
        install_recommends: false
        # No package may restart the driver or start a subnet manager.
        policy_rc_d: 101
      when: not ansible_check_mode and __rdma_drivers_node.os_family == 'debian'

    - name: Install DOCA with dnf
      ansible.builtin.dnf:
        name: "{{ __rdma_drivers_node.doca_package }}"
        update_cache: true
        allowerasing: true
      when: not ansible_check_mode and __rdma_drivers_node.os_family == 'rhel'
