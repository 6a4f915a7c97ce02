---
- name: Read the node's interfaces, ports and NCCL release
  railyard.fabric._survey:
    role: job_env
    as_job: true
    options:
      profile: "{{ job_env_profile }}"
      debug: "{{ job_env_debug | bool }}"
      overrides: "{{ job_env_overrides }}"
      nccl_version: "{{ job_env_nccl_version }}"

- name: Plan every node's profile
  railyard.fabric._plan_role:
    role: job_env
  run_once: true # noqa: run-once[task]
  register: __job_env_plan
