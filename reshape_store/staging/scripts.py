"""Text for shells and for Slurm: variables that name the copies, and the scripts of `prologue`."""

import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

from reshape_store.errors import Error
from reshape_store.staging.srun import COMMAND

# What a job's comment starts with, to ask a site's Prolog for data.
_COMMENT_PREFIX = "reshape-store "

_JOB = """\
# Source this in a job script. It sets STAGED, and STAGED_1, STAGED_2, ... for each path in turn.
# Under Slurm it covers every node. The job holds the copies until it ends.
unset STAGED
reshape_store_exports=$({stage}) || return
eval "$reshape_store_exports"
unset reshape_store_exports
"""

_TASK = """\
#!/bin/sh
# For srun --task-prolog. Each task gets STAGED, and STAGED_1, STAGED_2, ... for each path in turn.
exec {stage}
"""

_SITE = """\
#!/bin/sh
# {purpose}
# It runs as root, so it becomes the job's user before any path is touched.
# It always exits 0, since a failure would drain the node.
PATH=/usr/sbin:/usr/bin:/sbin:/bin
# {limit}
seconds={seconds}
{condition}cd / || exit 0
# PATH=/nonexistent keeps Slurm's commands out of reach: a hook must not call them.
{launcher}timeout --kill-after=10 "$seconds" \\
    setpriv --reuid="$SLURM_JOB_UID" --regid="$SLURM_JOB_GID" --init-groups --no-new-privs \\
    env -i PATH=/nonexistent SLURM_JOB_ID="$SLURM_JOB_ID" SLURM_SCRIPT_CONTEXT="$SLURM_SCRIPT_CONTEXT" \\
    {command} </dev/null >&2
exit 0
"""

_IN_BACKGROUND = """\
# srun aborts a job whose Prolog takes more than 20 s by default, so the copy is made in the background.
# Slurm waits for a Prolog's output to close and then kills its process group, so the copy leaves both.
setsid --wait sh -c '"$@" >/dev/null 2>&1 &' sh \\
    """


def variables(paths: Sequence[Path]) -> dict[str, str]:
    return {"STAGED": str(paths[0])} | {f"STAGED_{at}": str(path) for at, path in enumerate(paths, 1)}


def shell_exports(paths: Sequence[Path]) -> list[str]:
    return [f"export {name}={shlex.quote(value)}" for name, value in variables(paths).items()]


def task_exports(paths: Sequence[Path]) -> list[str]:
    """Lines for a task prolog to print. Slurm takes them literally, so they can hold no newline."""
    for path in paths:
        if "\n" in str(path):
            raise Error("a task prolog cannot pass on a path that has a newline in it", file=path)
    return [f"export {name}={value}" for name, value in variables(paths).items()]


def job_script(arguments: Sequence[str]) -> str:
    return _JOB.format(stage=shlex.join([*COMMAND, "stage", "--format=sh", *arguments]))


def task_script(arguments: Sequence[str]) -> str:
    return _TASK.format(
        stage=shlex.join([*COMMAND, "stage", "--format=task-prolog", "--this-node", *arguments])
    )


def site_prolog(options: Sequence[str]) -> str:
    return _SITE.format(
        purpose="Slurm's Prolog. It starts staging what a job asks for with "
        f"--comment='{_COMMENT_PREFIX}PATH...'.",
        limit="Staging gives up after this long. The job does not wait for it.",
        seconds=3600,
        launcher=_IN_BACKGROUND,
        condition=f'case $SLURM_JOB_COMMENT in "{_COMMENT_PREFIX}"*) ;; *) exit 0 ;; esac\n',
        command=_isolated_command("on-request", *options, "--")
        + ' "$SLURM_JOB_WORK_DIR" "$SLURM_JOB_COMMENT"',
    )


def site_epilog(options: Sequence[str]) -> str:
    return _SITE.format(
        purpose="Slurm's Epilog. It stops the Prolog's staging, and releases the job's copies.",
        limit="Keep this below PrologEpilogTimeout.",
        seconds=120,
        launcher="",
        condition="",
        command=_isolated_command("release", "--this-node", *options),
    )


def _isolated_command(*arguments: str) -> str:
    return shlex.join([sys.executable, "-I", "-m", "reshape_store", *arguments])
