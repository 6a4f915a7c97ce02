---
- name: Start a probe pod on each node
  railyard.fabric._probe_pods:
    state: started
    timeouts: "{{ __validate_timeouts }}"
    acceptance: "{{ __railyard_acceptance | default(false) }}"
  run_once: true # noqa: run-once[task]
  when: __validate_in_pods

- name: Observe
  ansible.builtin.import_tasks: observe.yml

- name: Probe in rounds, then report
  ansible.builtin.import_tasks: round.yml
