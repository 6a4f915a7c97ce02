"""From the messages in a log to its first causes. What follows from a cause is evidence under it."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from ..finding import Severity
from .message import Kind, Message
from .messages import MESSAGES, MIXED_NETWORKS, NO_DEVICE, NO_LIBIBVERBS, ON_RDMA, ON_SOCKETS, SOCKETS_ON_IPOIB
from .scan import Sighting

Sightings = dict[Message, Sighting]

_WITH_AN_ADAPTER = {
    NO_LIBIBVERBS: ("libibverbs is missing on a node with InfiniBand, so NCCL uses TCP", "verbs-library-missing"),
    NO_DEVICE: (
        "NCCL finds no RDMA device on a node with InfiniBand, and uses TCP",
        "verbs-provider-missing",
        "rdma-device-access",
        "hca-selection",
    ),
}


@dataclass
class Cause:
    message: Message
    codes: tuple[str, ...]
    """Those that all its messages allow, the likeliest first."""
    severity: Severity = "error"
    agreeing: list[Message] = field(default_factory=list)
    echoes: list[Message] = field(default_factory=list)


def with_context(found: Sightings) -> Sightings:
    """In the order of the table. A line that is harmless elsewhere is not on a host that shows an IPoIB interface."""
    ordered = {message: found[message] for message in MESSAGES if message in found}
    if ON_RDMA in found and ON_SOCKETS in found and found[ON_RDMA].writers.keys().isdisjoint(found[ON_SOCKETS].writers):
        # Where no rank has lost a peer, the logs may be those of two jobs.
        lost_peer = any(message.kind in (Kind.ECHO, Kind.SYMPTOM) for message in found)
        ordered[replace(MIXED_NETWORKS, kind=Kind.CAUSE) if lost_peer else MIXED_NETWORKS] = found[ON_SOCKETS]
    adapters = found.get(SOCKETS_ON_IPOIB)
    for message, (meaning, *codes) in _WITH_AN_ADAPTER.items():
        sighting = ordered.get(message)
        if (
            adapters
            and sighting
            and (writers := {n: known for n, known in sighting.writers.items() if n in adapters.writers})
        ):
            del ordered[message]
            slow = replace(message, kind=Kind.SLOWNESS, meaning=meaning, codes=tuple(codes))
            return {**ordered, slow: replace(sighting, writers=writers)}
    return ordered


def _group(messages: list[Message]) -> list[Cause]:
    """Messages that one cause can explain become one, narrowed to what they all allow."""
    causes: list[Cause] = []
    for message in sorted(messages, key=lambda message: len(message.codes) > 1):
        if cause := next((cause for cause in causes if set(cause.codes) & set(message.codes)), None):
            cause.codes = tuple(code for code in cause.codes if code in message.codes)
            cause.agreeing.append(message)
        else:
            causes.append(Cause(message, message.codes))
    return causes


def first_causes(found: Sightings) -> list[Cause]:
    def of(*kinds: Kind) -> list[Message]:
        return [message for message in found if message.kind in kinds]

    fatal = _group(of(Kind.CAUSE))
    if fatal:
        fatal[0].echoes = of(Kind.SYMPTOM, Kind.ECHO)
    elif (symptoms := of(Kind.SYMPTOM)) and not of(Kind.UNRELATED):
        # Any of them may be the echo of another, so they narrow nothing down.
        codes = tuple(dict.fromkeys(code for message in symptoms for code in message.codes))
        fatal = [Cause(symptoms[0], codes, echoes=[*symptoms[1:], *of(Kind.ECHO)])]
    # Slowness does not explain why a job ended.
    ended = fatal or of(Kind.ECHO, Kind.UNRELATED, Kind.END)
    return fatal + [
        replace(cause, severity="warning" if ended or cause.message.kind is Kind.HINT else "error")
        for cause in _group(of(Kind.SLOWNESS, Kind.HINT))
    ]
