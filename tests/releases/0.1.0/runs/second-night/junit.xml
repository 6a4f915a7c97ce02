<?xml version="1.0" encoding="UTF-8"?>
<testsuites name="railyard" tests="13" failures="3" errors="0" skipped="5">
  <testsuite name="railyard.findings" tests="2" failures="1" errors="0" skipped="1" timestamp="2026-12-30T00:33:31">
    <properties>
      <property name="schema_version" value="1" />
      <property name="verdict" value="fail" />
    </properties>
    <testcase classname="railyard.findings" name="mtu-mismatch (node3)">
      <failure message="eth2 on node3 has MTU 1500, where 2 of 3 nodes have 4200.">FAIL  mtu-mismatch  node3, rail1

  New in this run.
  eth2 on node3 has MTU 1500, where 2 of 3 nodes have 4200.
  Jobs see: NET/IB : Got completion with error 12

  Fix, on node3:  ip link set dev eth2 mtu 4200
                  Set the MTU. It may drop the link.
  Fix:            To have that last, put it in the node's network configuration, or let site.yml --tags links do so: set fabric_links_enabled, with the MTU in fabric_networks and the address in fabric_links_addresses.
</failure>
    </testcase>
    <testcase classname="railyard.findings" name="shm-small (node2)">
      <skipped message="waived until 2999-01-01: Ticket 41">WAIVED  shm-small  node2

  Waived until 2999-01-01: Ticket 41
  New in this run.
  On node2, /dev/shm holds 1 MiB; NCCL and data loaders want 1 GB or more.
  Jobs see: Error while creating shared memory segment; Error: failed to extend /dev/shm/nccl-

  Fix, on node2:  mount -o remount,size=50% /dev/shm
                  Let it grow to half of the memory, and keep that in /etc/fstab.
</skipped>
    </testcase>
  </testsuite>
  <testsuite name="railyard.checks" tests="8" failures="1" errors="0" skipped="3" timestamp="2026-12-30T00:33:31">
    <properties>
      <property name="schema_version" value="1" />
      <property name="verdict" value="fail" />
    </properties>
    <testcase classname="railyard.checks" name="node">
      <failure message="failed: mtu-mismatch; waived: shm-small">3 of 3 nodes; failed: mtu-mismatch; waived: shm-small</failure>
    </testcase>
    <testcase classname="railyard.checks" name="names">
      <system-out>3 of 3 nodes; passed</system-out>
    </testcase>
    <testcase classname="railyard.checks" name="environment">
      <system-out>3 of 3 nodes; passed</system-out>
    </testcase>
    <testcase classname="railyard.checks" name="tcp">
      <system-out>8 of 12 paths; passed: node3: blocked by mtu-mismatch</system-out>
    </testcase>
    <testcase classname="railyard.checks" name="rdma_cm">
      <skipped message="not_applicable: the transport is tcp">0 of 0 paths; not_applicable: the transport is tcp</skipped>
    </testcase>
    <testcase classname="railyard.checks" name="verbs">
      <skipped message="not_applicable: the transport is tcp">0 of 0 paths; not_applicable: the transport is tcp</skipped>
    </testcase>
    <testcase classname="railyard.checks" name="bandwidth">
      <system-out>3 of 3 nodes; passed: rail0: 3.34 Gb/s, 15 us; rail1: 3.12 Gb/s, 15.9 us; node3: blocked by mtu-mismatch</system-out>
    </testcase>
    <testcase classname="railyard.checks" name="allreduce">
      <skipped message="blocked: node1: no partner to test with; node2: blocked by shm-small; node3: blocked by mtu-mismatch; nccl: no GPU">0 of 3 nodes; blocked: node1: no partner to test with; node2: blocked by shm-small; node3: blocked by mtu-mismatch; nccl: no GPU</skipped>
    </testcase>
  </testsuite>
  <testsuite name="railyard.nodes" tests="3" failures="1" errors="0" skipped="1" timestamp="2026-12-30T00:33:31">
    <properties>
      <property name="schema_version" value="1" />
      <property name="verdict" value="fail" />
    </properties>
    <testcase classname="railyard.nodes" name="node1">
      <skipped message="A check did not reach it." />
    </testcase>
    <testcase classname="railyard.nodes" name="node2" />
    <testcase classname="railyard.nodes" name="node3">
      <failure message="unfit: mtu-mismatch" />
    </testcase>
  </testsuite>
</testsuites>
