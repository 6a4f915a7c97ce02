---
argument_specs:
  main:
    short_description: Run the InfiniBand subnet manager on chosen hosts
    description:
      - On each host of C(opensm_hosts) it installs OpenSM and runs C(railyard-opensm@GUID.service), now and at boot, once
        for each subnet that the host is on. Ports that share a subnet share an instance. If every entry of
        C(fabric_networks) has C(devices), only those ports count. The package's own C(opensm.service) is masked.
      - A subnet whose master is not one of the role's instances, such as one in a switch, is skipped with a warning,
        and no stopped instance is started there. So is a host that runs an OpenSM of its own. To recognise the master,
        the role checks all chosen hosts, even those outside C(--limit).
      - An active port on which no master responds is skipped too. If its subnet has lost its manager, reset the
        port's link with C(ibportstate) first. The HCA that manages an HGX B200's NVSwitches is never used.
      - A running instance keeps its configuration, also in C(/etc/opensm/railyard/GUID), until it may be restarted.
        Every run warns of that until then.
      - The role does not visit a host that has left the list. There, run C(systemctl disable --now) on its instances,
        or C(playbooks/remove.yml).
    options:
      opensm_hosts:
        description: >-
          The hosts that run OpenSM, from the group of fabric nodes; two are usual. The first has priority 14 and becomes
          master, and each further one stands by with one less.
        type: list
        elements: str
        default: []
      opensm_partitions:
        description: >-
          Partitions, each with C(pkey), and optionally C(members) (port GUIDs; all ports if left out) and the C(mtu) of
          its IPoIB broadcast group (2048, or 4096). The default partition, C(0x7fff), has all ports as full members
          unless it is listed.
        type: list
        elements: dict
        default: []
      opensm_options:
        description: "More options of opensm.conf, such as C({routing_engine: ftree})."
        type: dict
        default: {}
      opensm_restart_on:
        description: >-
          Hosts on which OpenSM may be restarted for a new configuration, or started at a priority that could displace
          the role's running master. It waits while that host has a Slurm job, a GPU
          process or an RDMA process. Jobs on other hosts are not detected, although a new partition or routing affects
          them.
        type: list
        elements: str
        default: []
