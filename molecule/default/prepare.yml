---
- name: Give the nodes what real ones come with
  hosts: fabric
  gather_facts: false
  tasks:
    - name: Run a container runtime, with its packaged limits
      ansible.builtin.systemd_service:
        name: containerd
        state: started

    - name: Make cloud-init's seed directory
      ansible.builtin.file:
        path: /var/lib/cloud/seed/nocloud
        state: directory
        mode: "0755"

    - name: Have cloud-init's user data claim /etc/hosts
      ansible.builtin.copy:
        dest: /var/lib/cloud/seed/nocloud/{{ item.key }}
        content: "{{ item.value }}"
        mode: "0644"
      loop: "{{ seed | dict2items }}"
      vars:
        seed:
          meta-data: "{instance-id: lab, local-hostname: {{ inventory_hostname }}}\n"
          network-config: "{config: disabled}\n"
          user-data: "#cloud-config\n{manage_etc_hosts: true, users: [], ssh_deletekeys: false, ssh_genkeytypes: []}\n"

    - name: Keep cloud-init from looking for a metadata service
      ansible.builtin.copy:
        dest: /etc/cloud/cloud.cfg.d/90-lab.cfg
        content: "{datasource_list: [NoCloud], network: {config: disabled}}\n"
        mode: "0644"

    - name: Mark the time, to see later that check mode changed nothing
      ansible.builtin.command: touch /run/prepared
      changed_when: true
