---
__job_env_node: "{{ __job_env_plan.hosts[inventory_hostname] }}"
__job_env_marker: "# {mark} railyard job_env, format 1. Changes inside this block are overwritten."
