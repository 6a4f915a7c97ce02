---
- name: Check the inventory
  ansible.builtin.import_playbook: _check_inventory.yml

- name: Remove what provisioning wrote
  hosts: "{{ fabric_group | default(hostvars.localhost.fabric_group) | default('fabric', true) }}"
  gather_facts: false
  become: true
  vars:
    ansible_pipelining: "{{ fabric_pipelining | default(true) }}"
  tasks:
    - name: Withdraw the device plugins
      ansible.builtin.include_role:
        name: railyard.fabric.device_plugins
        apply: {tags: kubernetes}
      vars:
        __device_plugins_withdraw: true
      when:
        - device_plugins_mode | default('none', true) != 'none'
        - remove_parts is not defined or 'kubernetes' in remove_parts | railyard.fabric._names('remove_parts')
      tags: kubernetes

    # One task does the work of all tags, so that a node's whole removal is worked out before any of it is made.
    - name: Restore the nodes
      ansible.builtin.import_role:
        name: railyard.fabric.remove
      vars:
        __remove_tags: [drivers, links, gpu, runtime, hosts, memlock, env, containers, kubernetes]
        __remove_left_out: >-
          {{ ansible_skip_tags | list + ([] if 'all' in ansible_run_tags else __remove_tags | difference(ansible_run_tags)) }}
      tags: always
