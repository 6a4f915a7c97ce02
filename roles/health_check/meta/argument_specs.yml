---
argument_specs:
  main:
    short_description: Check each node against a good validation, for Slurm's HealthCheckProgram and Prolog
    description:
      - Does nothing until C(health_check_reference) is set. It stores each node's own part of that validation in
        C(/etc/railyard/health_check.conf), and installs C(check) and C(prolog) in
        C(/usr/local/lib/railyard/health_check). They drain a node that has lost a port, rate, MTU, address, route or GPU.
      - It does not edit slurm.conf. The lines to add are in C(docs/health-check.md).
    options:
      health_check_reference:
        description:
          - The observations.json of a validation, or its directory, on the controller. A node that failed that
            validation, or is not in it, keeps its earlier reference. The first host's value counts for all.
        type: str
        default: ""
      health_check_max_out:
        description:
          - A node does not drain itself once Railyard has drained this many. It is a number of nodes, or a percentage
            of the inventory's, which allows at least one. The first host's value counts for all.
        type: str
        default: 10%
      health_check_resume:
        description: Whether a node that the health check drained returns to service when it passes again.
        type: bool
        default: true
      health_check_slurm_bin:
        description: The directory of C(scontrol) and C(sinfo) on the nodes, if they are not on root's PATH.
        type: str
        default: ""
