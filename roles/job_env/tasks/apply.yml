---
- name: Write the profile
  railyard.fabric._job_env:
    plan: "{{ lookup('railyard.fabric._planned', __job_env_plan.id, inventory_hostname) }}"
  when: inventory_hostname in __job_env_plan.hosts
