---
galaxy_info:
  author: The Railyard contributors
  description: Check each node against a good validation, for Slurm's HealthCheckProgram and Prolog
  license: GPL-3.0-or-later
  min_ansible_version: "2.16"
  platforms:
    - name: Debian
      versions: [bookworm]
dependencies: []
