---
- name: Read the node's devices as the plugins will see them
  railyard.fabric._device_plugins_info:
  register: __device_plugins_info

- name: Read the node's rails and GPUs
  railyard.fabric._survey:
    options:
      mode: "{{ device_plugins_mode }}"
      offer: "{{ [] if __device_plugins_withdraw | default(false) else device_plugins_offer }}"
      dir: "{{ device_plugins_dir }}"
      kubectl_host: "{{ device_plugins_kubectl_host }}"
      kubeconfig: "{{ device_plugins_kubeconfig }}"
      context: "{{ device_plugins_context }}"
      timeout: "{{ device_plugins_timeout }}"
      registry: "{{ device_plugins_registry }}"
      rdma_image: "{{ device_plugins_rdma_image }}"
      gpu_image: "{{ device_plugins_gpu_image }}"
      runtime_class: "{{ device_plugins_runtime_class }}"
      selinux_type: "{{ device_plugins_selinux_type }}"
      test_image: "{{ device_plugins_test_image }}"
      node_name: "{{ device_plugins_node_name }}"
      resource: "{{ device_plugins_resource }}"
      facts: "{{ __device_plugins_info.node }}"

- name: Render the DaemonSets and ConfigMaps, or apply them and check the capacity
  railyard.fabric._device_plugins:
  delegate_to: "{{ device_plugins_kubectl_host | default('localhost', true) }}"
  run_once: true # noqa: run-once[task]
  register: __device_plugins_outcome

- name: Fail the nodes that do not offer their devices
  ansible.builtin.fail:
    msg: "{{ __device_plugins_outcome.failures[inventory_hostname] }}"
  when: inventory_hostname in __device_plugins_outcome.failures
