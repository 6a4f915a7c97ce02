"""The rows of the fault table that test inside a step of a real Slurm."""

from lab.slurm import CONFIGURATION
from tests.faults.case import Case

IN_STEP = {"fabric_job_context": "srun"}
LOW_SLURMD = """sed -i s/^LimitMEMLOCK=.*/LimitMEMLOCK=8M/ /lib/systemd/system/slurmd.service
rm -rf /etc/systemd/system/slurmd.service.d; systemctl daemon-reload; systemctl restart slurmd"""
# What a login may lock, then a job submitted with 64 KiB, and one that follows the advice for users without root.
LIMITS = """su -l trainer -c 'ulimit -l; ulimit -S -l 64
for option in "" --propagate=STACK; do srun $option --nodelist gpu2 sh -c "ulimit -l"; done'"""

SLURM_VM_CASES = (
    Case(
        "slurm-propagates-memlock",
        {},
        {"memlock-low": "node2 node3"},
        says=("Cannot allocate memory", "`ulimit -l` of 64", f"{CONFIGURATION} has no Propagate", "Without root"),
        shows=(("node2", LIMITS, "unlimited\n64\nunlimited\n"),),
        aliases={"node2": "node2", "node3": "node3"},
        variables=IN_STEP,
        slurm=True,
    ),
    Case(
        "slurmd-started-with-low-memlock",
        {
            "all": f"echo PropagateResourceLimits=MEMLOCK,STACK >> {CONFIGURATION}; systemctl reload slurmd",
            "node1": "scontrol reconfigure",
            "node2": LOW_SLURMD,
        },
        {"memlock-low": "node1 node2 node3"},
        says=("says PropagateResourceLimits=MEMLOCK,STACK", "Jobs on node2 get their limit from slurmd"),
        variables=IN_STEP,
        slurm=True,
    ),
)

SLURM_NODE_CASES = (
    Case(
        "slurm-refuses-the-user",
        {"node1": "scontrol create PartitionName=other Nodes=gpu2 AllowGroups=admin"},
        {"job-step-failed": "node2"},
        says=("group not permitted", "fabric_job_srun_options"),
        variables=IN_STEP,
        hosts={"node2": {"fabric_job_srun_options": "--partition other"}},
        repair={"node1": "scontrol update PartitionName=other AllowGroups=ALL"},
        slurm=True,
    ),
)
