---
galaxy_info:
  author: The Railyard contributors
  description: Install torch or NCCL for the all-reduce check
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
