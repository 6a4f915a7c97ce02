---
- name: Configure the links
  when: fabric_links_enabled | bool
  block:
    - name: Read the node's interfaces
      railyard.fabric._survey:
        role: fabric_links
        options:
          addresses: "{{ fabric_links_addresses }}"
          gateways: "{{ fabric_links_gateways }}"
          partitions: "{{ fabric_links_partitions }}"
          ipoib_mode: "{{ fabric_links_ipoib_mode }}"

    - name: Plan every node's links
      railyard.fabric._plan_role:
        role: fabric_links
      run_once: true # noqa: run-once[task]
      register: __fabric_links_plan

    - name: Configure the rails' addresses, MTUs, routes and sysctls
      railyard.fabric._fabric_links:
        plan: "{{ lookup('railyard.fabric._planned', __fabric_links_plan.id, inventory_hostname) }}"
        change_on: "{{ fabric_links_change_on }}"
        host: "{{ inventory_hostname }}"
