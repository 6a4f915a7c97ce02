"""The base of the actions that ask about one job."""

from __future__ import annotations

from .._launch.cluster_view import ClusterView
from .._launch.rounds import JobCheck
from .action import ControllerAction


class InquiringAction(ControllerAction):
    def inquiry(self) -> JobCheck:
        scene = ClusterView(self.play_observations(), self.store.get("controller", ""))
        return JobCheck(scene, self.store.get("launch", ""), self.store.token())
