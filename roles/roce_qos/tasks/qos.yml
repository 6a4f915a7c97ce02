---
- name: Read the node's rails
  railyard.fabric._survey:
    role: roce_qos
    options:
      pfc: "{{ roce_qos_pfc | bool }}"
      cnp_dscp: "{{ roce_qos_cnp_dscp }}"

- name: Plan which ports get QoS
  railyard.fabric._plan_role:
    role: roce_qos
  run_once: true # noqa: run-once[task]
  register: __roce_qos_plan

- name: Set DSCP trust, PFC, ECN and ToS, and install railyard-roce-qos.service
  railyard.fabric._roce_qos:
    plan: "{{ lookup('railyard.fabric._planned', __roce_qos_plan.id, inventory_hostname) }}"
    change_on: "{{ roce_qos_change_on }}"
  when: inventory_hostname in __roce_qos_plan.hosts
