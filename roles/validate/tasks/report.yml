---
- name: Delete the probe pods
  railyard.fabric._probe_pods:
    state: deleted
  run_once: true # noqa: run-once[task]
  when: __validate_in_pods

- name: Report
  railyard.fabric._report:
  delegate_to: "{{ fabric_history_host | default('localhost', true) | trim }}"
  run_once: true # noqa: run-once[task]
  register: __validate_reported

- name: Pass the summary to AWX
  ansible.builtin.set_stats:
    data:
      railyard: "{{ __validate_reported.summary }}"
    aggregate: false
  run_once: true # noqa: run-once[task]

- name: Drain or resume nodes in the scheduler
  railyard.fabric._scheduler:
  delegate_to: "{{ fabric_scheduler_host | default('localhost', true) | trim }}"
  become: "{{ __validate_scheduler == 'slurm' }}"
  vars:
    __validate_scheduler: "{{ fabric_scheduler | default('none', true) | trim | lower }}"
  when: __validate_scheduler != 'none'
  run_once: true # noqa: run-once[task]
  register: __validate_scheduled

- name: Fail the nodes that need fixing
  railyard.fabric._fail_blamed:

- name: Fail if the scheduler could not be updated
  ansible.builtin.fail:
    msg: "{{ __validate_scheduled.trouble }}"
  when: __validate_scheduled.trouble | default('') != ''
  run_once: true # noqa: run-once[task]
