"""Every launcher, by the name that `recognise` gives."""

from __future__ import annotations

from .byteps import BytePs
from .deepspeed import DeepSpeed
from .launcher import Launcher
from .ranks import Fairseq, FromEnvironment
from .torchrun import Torchrun

LAUNCHERS: dict[str, type[Launcher]] = {
    kind.NAME: kind for kind in (Torchrun, DeepSpeed, Fairseq, BytePs, FromEnvironment)
}
