"""Send one message to every node of a Slurm job, by starting `reshape-store on-node` there with srun."""

import json
import os
import re
import subprocess
import sys
from typing import Any

from reshape_store.spelling import option
from reshape_store.staging import jobs
from reshape_store.staging.scratch import StagingUnavailableError

# -P keeps a stray module in the working folder from being imported.
COMMAND = (sys.executable, "-P", "-m", "reshape_store")
# Marks the line with a node's reply, since a site's hooks and a user's start-up files may print too.
REPLY_PREFIX = "reshape-store answers "
# srun reads about a hundred options from variables with these prefixes. Those are for the job's own steps.
_SLURM_PREFIXES = ("SLURM_", "SLURMD_", "SRUN_")
# Our step needs only the job's id, how to reach and log in to the cluster, and what the site has set up.
_KEPT_VARIABLES = re.compile(
    r"SLURM_(JOB_ID|CONF|CONF_SERVER|CLUSTER_NAME|WORKING_CLUSTER"
    r"|STEPMGR|JWT|SACK_.*|SPANK_.*|TMPDIR)"
)
# srun would take these as options, but the nodes need them to know how much of a tmpfs they may fill.
_MEMORY_LIMITS = ("SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU")


def broadcast(count: int, message: dict[str, Any]) -> list[Any]:
    """Return the reply of each of the `count` nodes. Raises StagingUnavailableError unless all reply."""
    hint = f"see {option('this_node', True)}"
    if jobs.SLURM not in os.environ:
        raise StagingUnavailableError(
            f"the job has {count} nodes, and they can be reached only under Slurm", hint=hint
        )
    if jobs.is_heterogeneous():
        raise StagingUnavailableError(
            "the job is heterogeneous, and a step reaches only one component", hint=hint
        )
    step = [f"--nodes={count}", f"--ntasks={count}", "--ntasks-per-node=1"]
    step += ["--overlap", "--gres=none", "--mpi=none"]
    # Without --wait=0, a site's WaitTime ends the slower nodes soon after the first is done.
    settings = ["--export=ALL", "--input=none", "--output=all", "--wait=0", "--job-name=reshape-store"]
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(_SLURM_PREFIXES) or _KEPT_VARIABLES.fullmatch(name)
    }
    limits = {name: os.environ[name] for name in _MEMORY_LIMITS if name in os.environ}
    command = ["srun", *step, *settings, *COMMAND, "on-node", json.dumps(message | {"environment": limits})]
    try:
        srun = subprocess.Popen(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE
        )
    except OSError as error:
        raise StagingUnavailableError(f"the job's other nodes need srun: {error.strerror}") from error
    with srun:
        try:
            output, errors = map(os.fsdecode, srun.communicate())
        except BaseException:
            srun.terminate()  # Unlike a kill, this lets it end its step.
            raise
    replies = [
        json.loads(line.partition(REPLY_PREFIX)[2]) for line in output.split("\n") if REPLY_PREFIX in line
    ]
    if srun.returncode or len(replies) != count:
        cause = errors.strip().partition("\n")[0]
        raise StagingUnavailableError(f"only {len(replies)} of the job's {count} nodes answered: {cause}")
    return replies
