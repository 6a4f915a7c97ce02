"""Faults that only the preflight of a manifest finds. The manifests are synthetic."""

from dataclasses import dataclass

from tests.faults.case import Row
from tests.support.manifests import pytorch_job, template


@dataclass(frozen=True)
class ManifestCase(Row):
    documents: tuple = ()


_ON_A_RAIL = {"annotations": {"k8s.v1.cni.cncf.io/networks": "rail0"}}

MANIFEST_CASES = (
    ManifestCase(
        "only-workers-have-a-secondary-network",
        {},
        {"replica-mismatch": "train-master-0"},
        says=("rail0",),
        documents=(pytorch_job(template(), template(metadata=_ON_A_RAIL)),),
    ),
)
