"""The interface between validation and whatever starts jobs in containers."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import ClassVar

from .._findings.finding import Step

RDMA_DEVICES = "/dev/infiniband"


class JobContext(ABC):
    """Words each fix in the terms of what starts the job's container: a runtime's options, or a pod's manifest."""

    chooses_user: ClassVar[bool] = False
    """Whether the image and the options say who runs the job, so that root in the container is meant."""
    inherits_variables: ClassVar[bool] = False
    """Whether the container has its caller's variables, unless an option says otherwise."""

    @abstractmethod
    def host_network(self) -> Step:
        """Return the step that gives the container the node's network."""

    @abstractmethod
    def host_name(self) -> Step:
        """Return the step that gives the container the node's host name."""

    @abstractmethod
    def hidden_ports(self) -> Step:
        """Return the step that shows the container the RDMA devices that are hidden from it in /sys."""

    @abstractmethod
    def mount(self, text: str, path: str) -> Step:
        """Return a step that lets the container read a file of the node."""

    @abstractmethod
    def device(self, text: str, path: str) -> Step:
        """Return a step that lets the container open a device file, or all of those in a directory."""

    @abstractmethod
    def shared_memory(self) -> Step:
        """Return the step that gives the container a large /dev/shm."""

    @abstractmethod
    def pass_variable(self, name: str, value: str) -> Step:
        """Return a step that gives the container a variable with this value."""
