---
- name: Configure the runtimes
  railyard.fabric._containers:
    runtimes: "{{ __containers_runtimes }}"
    shm_size: "{{ containers_shm_size | railyard.fabric._parsed('containers_shm_size') }}"
    may_restart: "{{ inventory_hostname in containers_restart_on | railyard.fabric._names('containers_restart_on') }}"
    host: "{{ inventory_hostname }}"
  when: __containers_runtimes | length > 0

- name: Raise containerd's limits
  ansible.builtin.include_role:
    name: railyard.fabric.memlock
  vars:
    memlock_services: [containerd]
    memlock_restart_on: "{{ containers_restart_on }}"
    __memlock_consent: containers_restart_on
  when: "'containerd' in __containers_runtimes"
