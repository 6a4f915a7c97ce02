---
- name: Someone else's playbook
  hosts: all
  gather_facts: false
  tasks:
    - name: Say nothing
      ansible.builtin.assert: {that: true}
    - name: Skip
      ansible.builtin.debug: {msg: not for anyone}
      when: false
    - name: Greet
      ansible.builtin.debug: {msg: hello}
    - name: Name each host
      ansible.builtin.debug: {msg: "I am {{ inventory_hostname }}"}
      when: inventory_hostname in ['web1', 'web2']
    - name: Change one item
      ansible.builtin.set_fact: {seen: "{{ item }}"}
      changed_when: item == 'pear'
      loop: [apple, pear]
      notify: Restart
    - name: Fail one item
      ansible.builtin.assert: {that: item == 'oak', fail_msg: not an oak}
      loop: [oak, elm]
      ignore_errors: true # noqa: ignore-errors
    - name: Keep a secret
      ansible.builtin.fail: {msg: "{{ item }}"}
      loop: ["{{ 'hunter' ~ 2 }}"]
      no_log: true
      ignore_errors: true # noqa: ignore-errors
    - name: Recover
      block:
        - name: Stumble
          ansible.builtin.fail: {msg: "{{ inventory_hostname }} stumbled"}
      rescue:
        - name: Get up
          ansible.builtin.debug: {msg: got up}
    - name: Wait
      ansible.builtin.pause: {seconds: 1, prompt: Look at the lights}
    - name: Connect
      ansible.builtin.ping:
      vars: {ansible_ssh_executable: "{{ playbook_dir }}/no_route.sh"}
      when: inventory_hostname in ['web7', 'web8']
    - name: Use a variable that is not set
      ansible.builtin.debug: {msg: "{{ no_such_variable }}"}
      when: inventory_hostname == 'web3'
  handlers:
    - name: Restart
      ansible.builtin.debug: {msg: restarted}
