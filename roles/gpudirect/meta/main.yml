---
galaxy_info:
  author: The Railyard contributors
  description: Let RDMA NICs access the GPUs' memory, and run the fabric manager
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
