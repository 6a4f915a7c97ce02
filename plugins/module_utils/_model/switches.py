"""What a node can learn of the switches that it is cabled to."""

from __future__ import annotations

from dataclasses import field
from typing import Iterable

from .._common.frozen import frozen
from .operation import Operation

AWAIT_BROADCASTS = Operation("await_broadcasts", "broadcast.BroadcastProbe")
SEND_BROADCASTS = Operation("send_broadcasts", "broadcast.BroadcastProbe")
COLLECT_BROADCASTS = Operation("collect_broadcasts", "broadcast.BroadcastProbe")
SWEEP = "sweep"
"""An argument that any request may have. It names the ports whose subnets the supervisor sweeps until it stops."""


@frozen
class SwitchPort:
    """The far end of a cable. The port is empty if only the switch is known."""

    switch: str
    port: str = ""
    switch_id: str = ""
    """The chassis id or GUID, which tells apart switches that have the same name."""
    members: tuple[SwitchPort, ...] = ()
    """The port of each cable, if this stands for a bond of several."""

    @classmethod
    def joined(cls, ports: Iterable[SwitchPort]) -> SwitchPort:
        """Return one port that stands for all the cables of a bond, such as `port swp1+swp1 of leaf1+leaf2`."""
        members = tuple(sorted(set(ports), key=lambda item: (item.switch, item.switch_id, item.port)))
        if len(members) == 1:
            return members[0]
        names, ids = zip(*dict.fromkeys((item.switch, item.switch_id) for item in members))
        return cls("+".join(names), "+".join(item.port for item in members if item.port), "+".join(ids), members)

    @property
    def cables(self) -> tuple[SwitchPort, ...]:
        return self.members or (self,)

    def __str__(self) -> str:
        return f"port {self.port} of {self.switch}" if self.port else self.switch


@frozen
class SwitchLink:
    """An active InfiniBand link between two switches."""

    ends: tuple[SwitchPort, SwitchPort]
    lanes: int
    lane_gbps: float
    supported_lanes: int
    supported_lane_gbps: float

    @property
    def gbps(self) -> float:
        return self.lanes * self.lane_gbps


@frozen
class Sweep:
    """The links between the switches of a node's InfiniBand subnets."""

    links: tuple[SwitchLink, ...] = ()
    before: dict[str, dict[str, int]] = field(default_factory=dict)
    """The error counters that were not zero as the run began, for each switch port (`GUID/port`)."""
    after: dict[str, dict[str, int]] = field(default_factory=dict)
    """The same at its end. A subnet is left out unless it was read both times."""
    problems: tuple[str, ...] = ()


@frozen
class Broadcast:
    """A broadcast that a node received on `rail`, and that `sender` sent on `sender_rail`."""

    rail: str
    sender: str
    sender_rail: str


@frozen
class Broadcasts:
    received: tuple[Broadcast, ...] = ()
