---
# The master may be on a chosen host that is outside this batch or --limit.
- name: Find the role's running instances on the other chosen hosts
  ansible.builtin.command:
    argv: [sh, -c, "grep -ahos '/var/cache/opensm/railyard-0x[0-9a-f]*/opensm.conf' /proc/[0-9]*/cmdline"]
  delegate_to: "{{ item }}"
  loop: "{{ __opensm_plan.hosts | reject('eq', inventory_hostname) | list }}"
  register: __opensm_peers
  check_mode: false
  changed_when: false
  failed_when: false
  ignore_unreachable: true

- name: Find the subnets and their masters
  railyard.fabric._opensm_subnets:
    host: "{{ inventory_hostname }}"
    devices: "{{ __opensm_plan.devices }}"
    ours: "{{ __opensm_peers.results | map(attribute='stdout', default='') | list }}"
  register: __opensm_subnets

- name: Run OpenSM
  ansible.builtin.include_tasks: instances.yml
  when: __opensm_subnets.masters | length > 0
