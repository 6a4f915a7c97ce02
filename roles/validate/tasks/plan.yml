---
# The last round of a validation leaves `round` empty, so a second validation starts from the first again.
- name: Plan the next round
  railyard.fabric._plan_round:
    after: "{{ __validate_plan.round | default('', true) }}"
  run_once: true # noqa: run-once[task]
  register: __validate_plan

- name: Go on
  ansible.builtin.include_tasks: "{{ 'round.yml' if __validate_plan.round else 'finish.yml' }}"
