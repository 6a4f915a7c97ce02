---
- name: Read the limits of the services that start jobs
  railyard.fabric._memlock:
    services: "{{ memlock_services }}"
    nofile: "{{ memlock_nofile }}"
    drop_in: "{{ __memlock_file }}"
    restart_on: "{{ memlock_restart_on }}"
    consent_variable: "{{ __memlock_consent }}"
    host: "{{ inventory_hostname }}"
  register: __memlock_state

- name: Write the limits of logins to /etc/security/limits.d
  ansible.builtin.template:
    src: limits.conf.j2
    dest: /etc/security/limits.d/{{ __memlock_file }}
    mode: "0644"

- name: Raise the limits of services
  ansible.builtin.include_tasks: services.yml
  when: __memlock_state.systemd
