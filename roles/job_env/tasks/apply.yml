---
- name: Write /etc/nccl.conf, /etc/environment, /etc/profile.d/railyard.sh and systemd's environment
  railyard.fabric._job_env:
    plan: "{{ lookup('railyard.fabric._planned', __job_env_plan.id, inventory_hostname) }}"
  when: inventory_hostname in __job_env_plan.hosts
