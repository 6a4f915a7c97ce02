---
- name: Write /etc/hosts, /etc/hostname and cloud-init's settings for them
  railyard.fabric._fabric_hosts:
    plan: "{{ lookup('railyard.fabric._planned', __fabric_hosts_plan.id) }}"
    hostname: "{{ fabric_hosts_hostname if fabric_hosts_set_hostname | bool else '' }}"
