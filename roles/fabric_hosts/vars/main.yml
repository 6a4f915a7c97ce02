---
__fabric_hosts_node: "{{ __fabric_hosts_plan.hosts[inventory_hostname] }}"
