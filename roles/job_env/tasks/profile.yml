---
# In nccl.conf the first line for a variable wins.
- name: Write NCCL's settings
  ansible.builtin.blockinfile:
    path: /etc/nccl.conf
    block: "{{ lookup('ansible.builtin.template', 'nccl.conf.j2') }}"
    marker: "{{ __job_env_marker }}"
    insertbefore: BOF
    create: true
    mode: a+r

- name: Export variables to ssh commands and pdsh
  ansible.builtin.blockinfile:
    path: /etc/environment
    block: "{{ lookup('ansible.builtin.template', 'environment.j2') | default('', true) }}"
    marker: "{{ __job_env_marker }}"
    create: true
    # PAM reads this file as root, and it may hold secrets, so no one else gains access.
    mode: u+rw

- name: Export variables to login shells
  ansible.builtin.template:
    src: profile.sh.j2
    dest: /etc/profile.d/railyard.sh
    mode: "0644"

- name: Export variables to services
  when: __job_env_node.systemd
  block:
    - name: Make systemd's drop-in folder
      ansible.builtin.file:
        path: /etc/systemd/system.conf.d
        state: directory
        mode: "0755"

    - name: Set systemd's default environment
      ansible.builtin.template:
        src: system.conf.j2
        dest: /etc/systemd/system.conf.d/zz-railyard-job-env.conf
        mode: "0644"
      notify: Have systemd read its default environment again
