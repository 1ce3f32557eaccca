"""Find out from the scheduler which job this is, how many nodes it has, and which jobs still run."""

import contextlib
import functools
import os
import signal
import time
from pathlib import Path
from typing import NamedTuple

from reshape_store.system import processes

SLURM = "SLURM_JOB_ID"
_CONTEXT = "SLURM_SCRIPT_CONTEXT"
_ID_VARIABLES = (SLURM, "PBS_JOBID", "LSB_JOBID", "JOB_ID")
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")
# Slurm numbers its batch, extern and interactive steps from here up.
_SPECIAL_STEPS = 0xFFFFFFF0
_STATES_WITH_NODES = "CONFIGURING,RUNNING,SUSPENDED,STOPPED,RESIZING,SIGNALING"
_SQUEUE_SECONDS = 10
_POLL_SECONDS = 0.02


class Job(NamedTuple):
    variable: str  # The environment variable that holds the id, which tells the scheduler.
    id: str


def current_job() -> Job | None:
    for name in _ID_VARIABLES:
        # Many programs besides Grid Engine set JOB_ID.
        if os.environ.get(name) and (name != "JOB_ID" or "SGE_ROOT" in os.environ):
            return Job(name, os.environ[name])
    return None


def is_task() -> bool:
    """Whether this process is one of the tasks that srun or mpirun starts on every node."""
    if SLURM in os.environ and (script := _batch_script()):
        # sbatch passes on the variables of any task that it was called from, so only a new rank counts.
        inherited = processes.environment(script)
        return any(os.environ.get(name) not in (None, inherited.get(name)) for name in _RANK_VARIABLES)
    return 0 <= _environment_int("SLURM_STEP_ID", -1) < _SPECIAL_STEPS or any(
        map(os.environ.get, _RANK_VARIABLES)
    )


def _batch_script() -> int | None:
    """The process of the Slurm batch script, if this one descends from it. The tasks of srun do not."""
    child = None
    for pid, command in processes.lineage():
        if command.startswith("slurmstepd: "):
            return child if ".batch" in command else None
        # Where root's processes are hidden, the script is known by the name that Slurm gives it.
        if "/slurm_script\0" in command:
            return pid
        child = pid
    return None


def is_heterogeneous() -> bool:
    return _environment_int("SLURM_HET_SIZE", 1) > 1


def may_pause() -> bool:
    """Whether the job can go on with no process on this node, as Slurm's do between steps."""
    return SLURM in os.environ and (is_task() or _CONTEXT in os.environ)


def is_in_epilog() -> bool:
    return os.environ.get(_CONTEXT) == "epilog_slurmd"


def stop_prolog() -> None:
    """End the staging that a site's Prolog started for this job, and wait until it has cleaned up."""
    settings = {SLURM: os.environ.get(SLURM, ""), _CONTEXT: "prolog_slurmd"}
    for process in processes.started_with(settings, ("reshape_store", "on-request")):
        with contextlib.suppress(ProcessLookupError):
            os.kill(process.pid, signal.SIGTERM)
        while processes.is_running(process):
            time.sleep(_POLL_SECONDS)


def nodes_to_cover() -> int:
    """The number of nodes on which this process must stage, or 0 if only on its own."""
    job = current_job()
    if job is None or is_task():
        return 0
    if job.variable == SLURM:
        count = _environment_int("SLURM_JOB_NUM_NODES", 1)
        for group in range(1, _environment_int("SLURM_HET_SIZE", 1)):
            count += _environment_int(f"SLURM_JOB_NUM_NODES_HET_GROUP_{group}", 1)
        # The shell of salloc may be on a login node.
        is_outside = "SLURM_JOB_NODELIST" in os.environ and "SLURMD_NODENAME" not in os.environ
        return count if count > 1 or is_outside else 0
    hosts = set(os.environ.get("LSB_MCPU_HOSTS", "").split()[::2])
    if os.access(listing := os.environ.get("PBS_NODEFILE", ""), os.R_OK):
        hosts = set(Path(listing).read_text().split())
    count = max(len(hosts), _environment_int("NHOSTS", 1))
    return count if count > 1 else 0


class LiveJobs:
    """The user's running jobs at one moment. Each list is fetched when it is first needed."""

    @functools.cached_property
    def on_this_node(self) -> set[tuple[str, str]]:
        return processes.environments(_ID_VARIABLES)

    @functools.cached_property
    def in_slurm(self) -> set[str] | None:
        """The ids of the jobs that have nodes, or None if Slurm gives no answer."""
        import subprocess

        command = ["squeue", "--me", "--all", "--noheader", "--format=%A", f"--states={_STATES_WITH_NODES}"]
        # A user's own defaults would hide jobs.
        defaults = ("SQUEUE_", "SLURM_CLUSTERS")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(defaults)}
        try:
            answer = subprocess.run(
                command, env=environment, capture_output=True, check=True, timeout=_SQUEUE_SECONDS
            )
        except (OSError, subprocess.SubprocessError):
            return None
        return set(os.fsdecode(answer.stdout).split())


def _environment_int(variable: str, default: int) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else default
