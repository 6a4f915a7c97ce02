---
- name: Report
  railyard.fabric._report:
  run_once: true # noqa: run-once[task]

- name: Fail the nodes that need fixing
  railyard.fabric._fail_blamed:
