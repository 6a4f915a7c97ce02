---
- name: Reboot
  ansible.builtin.reboot:
    msg: Railyard reboots this node for its RDMA driver.
    # A server with eight GPUs can take a quarter of an hour.
    reboot_timeout: 1800

- name: Check that the installed driver is loaded
  railyard.fabric._rdma_devices:
    modules: "{{ __rdma_drivers_node.modules }}"
    soft_roce: "{{ __rdma_drivers_node.soft_roce }}"
    host: "{{ inventory_hostname }}"
    doca: "{{ __rdma_drivers_node.doca }}"
    rebooted: true
  when: not ansible_check_mode
