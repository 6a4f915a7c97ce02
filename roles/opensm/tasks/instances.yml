---
# Debian's service would start an instance on every port, at installation and at each boot.
- name: Mask the package's own opensm.service
  ansible.builtin.file:
    src: /dev/null
    dest: /etc/systemd/system/opensm.service
    state: link
    follow: false
  when: not __opensm_subnets.installed

# In check mode the package modules fail on a node whose package lists have never been fetched.
- name: Report that OpenSM would be installed
  ansible.builtin.debug:
    msg: Would install opensm
  changed_when: true
  when: ansible_check_mode and not __opensm_subnets.installed

- name: Install OpenSM
  when: not ansible_check_mode and not __opensm_subnets.installed
  block:
    - name: Install OpenSM with apt
      ansible.builtin.apt:
        name: opensm
        update_cache: true
        install_recommends: false
        policy_rc_d: 101
      when: __opensm_subnets.package_manager == 'apt'

    - name: Install OpenSM with dnf
      ansible.builtin.dnf:
        name: opensm
      when: __opensm_subnets.package_manager == 'dnf'

- name: Write /etc/systemd/system/railyard-opensm@.service
  ansible.builtin.copy:
    src: railyard-opensm@.service
    dest: /etc/systemd/system/railyard-opensm@.service
    mode: "0644"

- name: Write /etc/opensm/railyard, and enable and start an instance for each subnet
  railyard.fabric._opensm_instances:
    host: "{{ inventory_hostname }}"
    masters: "{{ __opensm_subnets.masters }}"
    gone: "{{ __opensm_subnets.gone }}"
    files: "{{ lookup('railyard.fabric._planned', __opensm_plan.id, inventory_hostname) }}"
    restart_on: "{{ opensm_restart_on }}"
