---
galaxy_info:
  author: The Railyard contributors
  description: Remove what provisioning wrote, and restore what it replaced
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
