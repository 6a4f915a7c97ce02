---
# Run with: python -m lab molecule test
prerun: false
ansible:
  executor:
    args:
      ansible_playbook:
        - --inventory=${MOLECULE_PROJECT_DIRECTORY}/inventories/lab
  env:
    ANSIBLE_COLLECTIONS_PATH: ${MOLECULE_PROJECT_DIRECTORY}/collections
scenario:
  test_sequence:
    - create
    - prepare
    - check
    - converge
    - idempotence
    - side_effect
    - verify
    - destroy
verifier:
  name: testinfra
  options:
    ansible-inventory: ${MOLECULE_PROJECT_DIRECTORY}/inventories/lab/hosts.yml
    hosts: ansible://fabric
    v: true
