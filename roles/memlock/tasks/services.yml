---
- name: Create the drop-in directories
  ansible.builtin.file:
    path: "{{ item }}"
    state: directory
    mode: "0755"
  loop: "{{ ['/etc/systemd/system.conf.d'] + __memlock_state.installed | map(attribute='directory') | list }}"

- name: Give all services unlimited locked memory in /etc/systemd/system.conf.d
  ansible.builtin.template:
    src: system.conf.j2
    dest: /etc/systemd/system.conf.d/zz-railyard-memlock.conf
    mode: "0644"
  register: __memlock_default

- name: Write a drop-in with the limits for each service
  ansible.builtin.template:
    src: service.conf.j2
    dest: "{{ item.directory }}/{{ __memlock_file }}"
    mode: "0644"
  loop: "{{ __memlock_state.installed }}"
  loop_control:
    label: "{{ item.unit }}"
  register: __memlock_drop_ins

- name: Reload systemd
  ansible.builtin.systemd_service:
    daemon_reload: true
  when: __memlock_default is changed or __memlock_drop_ins is changed or __memlock_state.needs_reload

- name: Restart the services that still have the old limits
  ansible.builtin.systemd_service:
    name: "{{ item }}"
    state: restarted
  loop: "{{ [] if __memlock_state.restart_blocker else __memlock_state.stale | list }}"

- name: Show which services still have the old limits
  ansible.builtin.debug:
    msg: >-
      {{ item.key }} has the old limits ({{ item.value }}) until its next restart; {{ __memlock_state.restart_blocker }}.
  loop: "{{ __memlock_state.stale | dict2items if __memlock_state.restart_blocker else [] }}"
  loop_control:
    label: "{{ item.key }}"
