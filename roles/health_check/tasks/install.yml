---
- name: Read each node's reference from the saved validation
  railyard.fabric._plan_health_check:
    reference: "{{ health_check_reference }}"
    max_out: "{{ health_check_max_out }}"
  run_once: true # noqa: run-once[task]
  register: __health_check_plan

- name: Install the reference, and the programs for HealthCheckProgram and Prolog
  railyard.fabric._health_check:
    plan: "{{ lookup('railyard.fabric._planned', __health_check_plan.id, inventory_hostname) }}"
    resume: "{{ health_check_resume | bool }}"
    slurm_bin: "{{ health_check_slurm_bin }}"
