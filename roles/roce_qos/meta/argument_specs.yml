---
argument_specs:
  main:
    short_description: Give RoCE traffic its lossless class, now and at boot
    description:
      - Does nothing until C(fabric_roce_dscp) is set; 26 is usual. The priority is that code point divided by 8, and
        job_env derives C(NCCL_IB_TC) from it. The switches must agree. InfiniBand and C(tcp) fabrics are left alone.
      - On the physical ports under each rail, through VLANs and bonds, it sets DSCP trust and mapping, and PFC on that
        priority and no other. It takes DCBX over from the firmware. These drop the link for some seconds, so they need
        consent and an idle node with no storage attached over RDMA, and until then are reported as pending. They are
        never set on the port that Ansible connects through, or on one that lldpad manages.
      - Without needing consent, it sets rdma_cm's ToS, which is all that applies to soft-RoCE, and the marking of
        congestion notifications. With NVIDIA's OFED it also turns ECN on. The inbox driver leaves ECN to the firmware,
        and has the marking only in debugfs, which Secure Boot blocks.
      - C(railyard-roce-qos.service) sets the same again at boot and whenever a rail's device appears, as after a
        driver reload. It never sets what is still pending.
    options:
      roce_qos_pfc:
        description: Whether to set PFC. On a lossy fabric set this to false, which leaves PFC as it is.
        type: bool
        default: true
      roce_qos_cnp_dscp:
        description: The code point of congestion notifications. Their priority is this divided by 8.
        type: int
        default: 48
      roce_qos_change_on:
        description: Inventory names of the hosts where trust and PFC may be changed, which drops the rails' links.
        type: list
        elements: str
        default: []
