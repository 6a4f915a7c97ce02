---
- name: Restart a service only with consent, then reboot
  hosts: fabric
  gather_facts: false
  tasks:
    - name: Provision the limits, with consent for node1 alone
      ansible.builtin.include_role:
        name: railyard.fabric.memlock
      vars:
        memlock_restart_on: [node1]

    - name: Read the running container runtime's limits and environment
      ansible.builtin.shell: cd /proc/$(systemctl show --value -p MainPID containerd) && cat limits environ
      register: running
      changed_when: false

    - name: See that only node1's has the new ones
      ansible.builtin.assert:
        that:
          - (running.stdout is search('Max locked memory +unlimited')) == (inventory_hostname == 'node1')
          - ('GLOO_SOCKET_IFNAME=eth1' in running.stdout) == (inventory_hostname == 'node1')

    - name: Reboot
      ansible.builtin.reboot:
