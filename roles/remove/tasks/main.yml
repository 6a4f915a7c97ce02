---
- name: Remove Railyard's files and settings
  railyard.fabric._remove:
    parts: "{{ __remove_parts }}"
    change_on: "{{ remove_change_on }}"
    host: "{{ inventory_hostname }}"

- name: Show what stays on the nodes
  ansible.builtin.debug:
    msg: "{{ __remove_parts | select('in', __remove_stays) | map('extract', __remove_stays) | list }}"
  run_once: true # noqa: run-once[task]
