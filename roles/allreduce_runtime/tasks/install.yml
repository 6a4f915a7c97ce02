---
- name: Find the job's torch and NCCL
  railyard.fabric._survey:
    role: allreduce_runtime
    as_job: true
    options:
      requirements: "{{ allreduce_runtime_requirements }}"
  register: __allreduce_runtime_node

- name: Install the runtime
  when: not __allreduce_runtime_node.has[__allreduce_runtime_library]
  block:
    - name: Check whether Python can create virtual environments
      ansible.builtin.command: /usr/bin/python3 -I -c "import ensurepip"
      register: __allreduce_runtime_venv
      check_mode: false
      changed_when: false
      failed_when: false

    - name: Install python3-venv
      ansible.builtin.apt:
        name: python3-venv
        update_cache: true
      when: __allreduce_runtime_venv.rc != 0 and __allreduce_runtime_node.os_family == 'debian' and not ansible_check_mode

    # The pip module needs the packaging library on the node, which a bare one lacks.
    - name: Install the requirements in /opt/railyard/runtime
      railyard.fabric._allreduce_runtime:
        library: "{{ __allreduce_runtime_library }}"
        requirements: "{{ allreduce_runtime_requirements }}"
        pip_options: "{{ allreduce_runtime_pip_options }}"
