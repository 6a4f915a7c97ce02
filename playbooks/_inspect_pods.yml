---
# Ansible skips a play that has no hosts and exits 0. This one has a host whatever the inventory and --limit are.
- name: Inspect the job in its pods
  hosts: all,localhost
  gather_facts: false
  become: false
  tasks:
    - name: Inspect the pods
      railyard.fabric._inspect_pods:
        selector: "{{ fabric_pods }}"
      run_once: true # noqa: run-once[task]
