---
- name: Have systemd read its default environment again
  ansible.builtin.systemd_service:
    daemon_reload: true
