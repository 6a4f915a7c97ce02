---
__validate_workflow: "{{ __railyard_workflow | default('validate') }}"
__validate_report_tasks: "{{ 'report.yml' if __validate_workflow == 'validate' else 'report_job.yml' }}"
__validate_in_pods: "{{ __validate_workflow == 'validate' and fabric_job_context | default('', true) | trim | lower == 'pod' }}"
__validate_timeouts:
  path_timeout: "{{ validate_path_timeout }}"
  startup_timeout: "{{ validate_startup_timeout }}"
  allreduce_timeout: "{{ validate_allreduce_timeout }}"
  bandwidth_duration: "{{ validate_bandwidth_duration }}"
  lease: "{{ validate_lease }}"
__validate_as_other_user: >-
  {{ ansible_user | default('', true) not in ['', 'root'] and fabric_job_user | default('', true) not in ['', ansible_user] }}
