---
# For a workflow. It provisions the nodes that an earlier validation blamed, which AWX passes on as `railyard`.
- name: Find the blamed nodes
  hosts: all,localhost
  gather_facts: false
  become: false
  tags: always
  vars:
    __railyard_members: "{{ query('inventory_hostnames', fabric_group | default(hostvars.localhost.fabric_group) | default('fabric', true)) }}"
    __railyard_blamed: "{{ railyard.blamed_hosts | railyard.fabric._names('railyard.blamed_hosts') }}"
    __railyard_patch_only: "{{ railyard.patch_only_hosts | default([]) | railyard.fabric._names('railyard.patch_only_hosts') }}"
    __railyard_to_fix: "{{ __railyard_blamed | reject('in', __railyard_patch_only) }}"
  tasks:
    - name: Refuse to run without a validation's result
      ansible.builtin.fail:
        msg: >-
          The variable railyard.blamed_hosts is not set, so no node was touched. In a workflow, the validation before this
          step stopped without a report. Outside one, use playbooks/provision.yml with --limit.
      when: railyard.blamed_hosts is not defined
      run_once: true # noqa: run-once[task]

    - name: Refuse names that are not nodes
      ansible.builtin.fail:
        msg: >-
          railyard.blamed_hosts has {{ __railyard_blamed | difference(__railyard_members) | join(', ') }}, which is not
          in the inventory's group of nodes. No node was touched.
      when: __railyard_blamed is not subset(__railyard_members)
      run_once: true # noqa: run-once[task]

    - name: Say that the job's manifest needs a patch
      ansible.builtin.debug:
        msg: >-
          The fix for {{ __railyard_patch_only | join(', ') }} is a patch of the job's manifest, which this playbook does not
          edit. The report has the command.
      when: __railyard_patch_only | length > 0
      run_once: true # noqa: run-once[task]

    - name: Show which nodes will be provisioned
      ansible.builtin.debug:
        msg: "{{ __railyard_to_fix | join(', ') or ('No node needs provisioning.' if __railyard_blamed else 'No node is blamed, so none is touched.') }}"
      run_once: true # noqa: run-once[task]

    - name: Add the blamed nodes to a group
      ansible.builtin.add_host:
        name: "{{ item }}"
        groups: __railyard_blamed
      loop: "{{ __railyard_to_fix }}"
      changed_when: false

- name: Provision the blamed nodes
  ansible.builtin.import_playbook: provision.yml
  vars:
    __railyard_only: __railyard_blamed
