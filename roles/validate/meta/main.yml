---
galaxy_info:
  author: The Railyard contributors
  description: Validate the fabric with real traffic
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
