---
fabric_hosts_repoint_hostname: false
fabric_hosts_set_hostname: false
fabric_hosts_hostname: "{{ inventory_hostname }}"
