---
- name: Report
  railyard.fabric._report_job:
  run_once: true # noqa: run-once[task]
