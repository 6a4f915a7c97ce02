---
- name: Look at the node's adapters, interfaces and RDMA software
  railyard.fabric._survey_stack:
    options:
      stack: "{{ rdma_drivers_stack }}"
      doca_version: "{{ rdma_drivers_doca_version }}"
      doca_mirror: "{{ rdma_drivers_doca_mirror }}"
      doca_keys: "{{ rdma_drivers_doca_keys }}"
      may_replace: "{{ inventory_hostname in rdma_drivers_replace_on | railyard.fabric._names('rdma_drivers_replace_on') }}"
      packages: "{{ __rdma_drivers_packages }}"
      extra_packages: "{{ rdma_drivers_extra_packages | railyard.fabric._parsed('rdma_drivers_extra_packages') }}"

- name: Decide what each node needs
  railyard.fabric._plan_role:
    role: rdma_drivers
  run_once: true # noqa: run-once[task]
  register: __rdma_drivers_plan
