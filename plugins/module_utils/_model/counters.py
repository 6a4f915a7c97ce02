"""The counters that are read, under their drivers' names, and what each of them counts."""

from __future__ import annotations

from typing import Literal

from .._common.frozen import frozen

CounterKind = Literal[
    "sent",
    "received",
    "rdma_sent",
    "rdma_received",
    "received_bits",
    "link_down",
    "link_errors",
    "fec_corrected",
    "fec_uncorrected",
    "out_of_sequence",
    "sequence_errors",
    "ack_timeouts",
    "rdma_retransmits",
    "receive_discards",
    "send_discards",
    "pauses_sent",
    "pauses_received",
    "pause_time_sent",
    "pause_time_received",
    "cnps_sent",
    "cnps_received",
    "tcp_retransmits",
    "tcp_stack_retransmits",
]
CounterGap = Literal["no_ethtool", "no_ss", "optics_need_root", "timed_out"]
"""Why some counters were not read."""

TCP_STACK = "TCP/IP"
"""The device under which the whole node's TCP counters are recorded. No interface can have this name."""


def _kinds(**names: str) -> dict[str, CounterKind]:
    """Return the kind of each name. `#` in a name stands for each of the eight priorities."""
    return {
        name.replace("#", priority): kind  # type: ignore[misc]
        for kind, text in names.items()
        for name in text.split()
        for priority in "01234567"
    }


PORT_COUNTERS = _kinds(
    link_down="link_downed",
    link_errors="symbol_error link_error_recovery port_rcv_errors local_link_integrity_errors "
    "excessive_buffer_overrun_errors",
    send_discards="port_xmit_discards",
    rdma_sent="port_xmit_packets",
    rdma_received="port_rcv_packets",
)
"""An RDMA port's `counters` directory, which the InfiniBand specification defines."""

HW_COUNTERS = {
    # mlx5, whose names recent releases of bnxt_re share.
    **_kinds(
        link_errors="rx_icrc_encapsulated",
        out_of_sequence="out_of_sequence",
        sequence_errors="packet_seq_err implied_nak_seq_err",
        ack_timeouts="local_ack_timeout_err",
        rdma_retransmits="roce_adp_retrans",
        cnps_sent="np_cnp_sent",
        cnps_received="rp_cnp_handled",
    ),
    # bnxt_re
    **_kinds(
        out_of_sequence="oos_drop_count",
        sequence_errors="seq_err_naks_rcvd",
        ack_timeouts="to_retransmits",
        receive_discards="rx_roce_discards",
        cnps_sent="tx_cnp_pkts np_cnp_pkts",
        cnps_received="rx_cnp_pkts",
        rdma_sent="tx_pkts",
        rdma_received="rx_pkts",
    ),
    # irdma
    **_kinds(
        receive_discards="ip4InDiscards ip6InDiscards",
        cnps_sent="cnpSent",
        cnps_received="cnpHandled",
        rdma_sent="ip4OutPkts ip6OutPkts",
        rdma_received="ip4InPkts ip6InPkts",
    ),
    # efa, which counts packets under bnxt_re's names.
    **_kinds(
        rdma_retransmits="retrans_pkts",
        ack_timeouts="retrans_timeout_events unresponsive_remote_events impaired_remote_conn_events",
        receive_discards="rx_drops",
    ),
    # rxe
    **_kinds(
        out_of_sequence="out_of_seq_request",
        sequence_errors="rcvd_seq_err",
        rdma_retransmits="completer_retry_err",
        rdma_sent="sent_pkts",
        rdma_received="rcvd_pkts",
    ),
}
"""An RDMA port's `hw_counters` directory, which each driver defines."""

INTERFACE_COUNTERS = _kinds(
    link_errors="rx_crc_errors", receive_discards="rx_missed_errors", sent="tx_packets", received="rx_packets"
)
"""An interface's `statistics` directory."""

CARRIER_DOWN = "carrier_down_count"

ETHTOOL_COUNTERS = {
    # mlx5
    **_kinds(
        fec_corrected="rx_corrected_bits_phy",
        fec_uncorrected="rx_pcs_symbol_err_phy",
        received_bits="rx_bits_phy",
        receive_discards="rx_discards_phy rx_out_of_buffer",
        send_discards="tx_discards_phy",
        pauses_sent="tx_pause_ctrl_phy",
        pauses_received="rx_pause_ctrl_phy",
        pause_time_sent="tx_prio#_pause_duration tx_global_pause_duration",
        pause_time_received="rx_prio#_pause_duration rx_global_pause_duration",
        sent="tx_packets_phy",
        received="rx_packets_phy",
    ),
    # bnxt_en
    **_kinds(
        fec_corrected="rx_corrected_bits",
        fec_uncorrected="rx_pcs_symbol_err",
        received_bits="rx_bits",
        pauses_sent="tx_pause_frames tx_pfc_frames",
        pauses_received="rx_pause_frames rx_pfc_frames",
    ),
}
"""What `ethtool -S` prints. Pause times are in microseconds."""

TCP_COUNTERS = _kinds(tcp_stack_retransmits="RetransSegs", sent="OutSegs")
"""The line `Tcp` of /proc/net/snmp."""

KINDS: dict[str, CounterKind] = {
    CARRIER_DOWN: "link_down",
    **PORT_COUNTERS,
    **HW_COUNTERS,
    **INTERFACE_COUNTERS,
    **ETHTOOL_COUNTERS,
    **TCP_COUNTERS,
}


@frozen
class TcpTraffic:
    """What the connections from one address to another sent during the run, if they were open throughout it."""

    source: str
    destination: str
    segments: int
    retransmits: int


@frozen
class Optics:
    """The light that a transceiver receives on its weakest lit lane, and its own warning threshold."""

    rx_power_dbm: float
    low_warning_dbm: float | None
