---
requires_ansible: ">=2.16.0"

# Without this, ansible-core 2.16 looks for an action named as the part before the underscore, and warns.
plugin_routing:
  modules:
    _agent: {action_plugin: ansible.builtin.normal}
    _allreduce_runtime: {action_plugin: ansible.builtin.normal}
    _containers: {action_plugin: ansible.builtin.normal}
    _delegate: {action_plugin: ansible.builtin.normal}
    _device_plugins_info: {action_plugin: ansible.builtin.normal}
    _doca_repository: {action_plugin: ansible.builtin.normal}
    _fabric_hosts: {action_plugin: ansible.builtin.normal}
    _fabric_links: {action_plugin: ansible.builtin.normal}
    _job_env: {action_plugin: ansible.builtin.normal}
    _memlock: {action_plugin: ansible.builtin.normal}
    _opensm_instances: {action_plugin: ansible.builtin.normal}
    _opensm_subnets: {action_plugin: ansible.builtin.normal}
    _rdma_devices: {action_plugin: ansible.builtin.normal}
    _rdma_tools: {action_plugin: ansible.builtin.normal}
    _remove: {action_plugin: ansible.builtin.normal}
