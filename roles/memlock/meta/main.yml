---
galaxy_info:
  author: The Railyard contributors
  description: Raise the limits on locked memory and open files
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
