"""Under a real Slurm. Each test is a shell script, which stops at the first line that fails."""

import os
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

import click
import google_crc32c
import pytest

from tests.staging.helpers import AWKWARD, SHELL_COMMAND, blob
from tests.support import CORPUS, ROOT, TOOLS, need

need(not os.geteuid() and shutil.which("slurmctld"), "root and Slurm; see .ci/needs/cluster.sh")

PRELUDE = """
set -euxo pipefail
until_true() (set +x; for _ in $(seq 600); do eval "$1" && return; sleep 0.1; done; return 1)
is_idle() { until_true '[[ -z $(squeue -h) ]]'; [[ $(sinfo -h -o %t) == idle ]]; }
# sbatch --wait looks only every few seconds.
batch() { rm -f job.out; sbatch -o job.out "$@"; is_idle; cat job.out; }
"""


@pytest.fixture
def work(monkeypatch):
    """A folder that other users can enter, as pytest's own is not."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        folder = Path(name)
        folder.chmod(0o1777)
        for each in ("scratch", "bin"):
            (folder / each).mkdir()
        (folder / "scratch").chmod(0o1777)
        install(folder / "bin/reshape-store", f'#!/bin/sh\nexec {SHELL_COMMAND} "$@"\n')
        monkeypatch.setenv("PATH", f"{folder}/bin:{os.environ['PATH']}")
        monkeypatch.setenv("RESHAPE_STORE_SCRATCH", str(folder / "scratch"))
        monkeypatch.setenv("DATA", str(blob(folder / AWKWARD)))
        yield folder


def install(path, text):
    path.write_text(text)
    path.chmod(0o755)


def cluster(work, script, *options):
    command = [TOOLS / "with-slurm", *options, "--", "bash", "-c", PRELUDE + script]
    result = subprocess.run(
        command, cwd=work, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=200
    )
    assert result.returncode == 0, result.stdout[-5000:]
    assert not (work / "pwned").exists()


def test_a_job_script_and_a_task_prolog_stage_what_the_job_reads(work):
    shutil.copyfile(CORPUS / "ragged.jld2", work / "ragged.jld2")
    cluster(
        work,
        """
        reshape-store prologue job "$DATA" >stage.sh
        batch --wrap '. ./stage.sh && cmp "$STAGED" "$DATA" && srun cmp "$STAGED" "$DATA" && echo "$STAGED"'
        [[ $(<job.out) == $PWD/scratch/* ]]
        reshape-store staged | grep 'not held'

        reshape-store prologue task --convert ragged.jld2 >task.sh; chmod +x task.sh
        srun -n 3 --task-prolog "$PWD/task.sh" \\
            sh -c 'reshape-store verify "$STAGED" --source ragged.jld2' >tasks.out
        [[ $(grep -c "^$PWD/scratch/.*ragged.zarr is whole" tasks.out) == 3 ]]
        [[ $(find scratch -name ragged.zarr | wc -l) == 1 ]]

        export RESHAPE_STORE_SCRATCH="$PWD/$(basename "$DATA").scratch"
        reshape-store prologue task "$DATA" >task.sh
        srun --task-prolog "$PWD/task.sh" bash -c '[[ $STAGED != "$DATA" ]] && cmp "$STAGED" "$DATA"'

        reshape-store prologue job absent >stage.sh
        batch --wrap '. ./stage.sh || echo "failed [$STAGED]"'
        grep -F 'failed []' job.out
        """,
    )


def test_scancel_leaves_no_lease(work):
    cluster(
        work,
        """
        cp "$DATA" by-stage; cp "$DATA" by-step; cp "$DATA" by-run
        job=$(sbatch --parsable -o job.out --wrap 'reshape-store stage by-stage
            srun reshape-store stage by-step
            reshape-store run by-run -- sh -c "touch started; exec sleep 100"')
        until_true '[[ -e started ]]'
        reshape-store release --all
        [[ $(reshape-store staged | grep -c "held by job $job") == 3 ]]
        scancel "$job"
        is_idle
        reshape-store staged | tee listing
        [[ $(grep -c 'not held' listing) == 2 && $(grep -c 'held by' listing) == 0 ]]
        [[ -z $(find scratch -path '*/leases/*' -o -name by-run) ]]
        """,
    )


def test_a_job_holds_a_copy_between_its_steps(work):
    cluster(
        work,
        """
        salloc --no-shell
        job=$(squeue -h -o %A)
        srun --jobid "$job" reshape-store stage "$DATA"
        SLURM_CLUSTERS=other SQUEUE_PARTITION=other reshape-store staged | grep "held by job $job"
        scancel "$job"
        is_idle
        SLURM_CLUSTERS=other reshape-store staged | grep 'not held'
        """,
    )


def test_a_job_that_was_submitted_from_a_task_covers_its_nodes(work):
    cluster(
        work,
        """
        cp "$DATA" by-rank; cp "$DATA" by-exec
        cat >job.sh <<'JOB'
#!/bin/bash -ex
copy=$(reshape-store stage --require "$DATA")
srun cmp "$copy" "$DATA"
PMI_RANK=1 reshape-store stage by-rank
[[ $(srun find scratch -name by-rank | wc -l) == 1 ]]
exec reshape-store run --require by-exec -- srun sh -c 'cmp "$0" "$DATA" && echo passed' by-exec
JOB
        SLURM_STEP_ID=0 PMI_RANK=0 PMIX_RANK=0 batch -N 2 job.sh
        [[ $(grep -cx passed job.out) == 2 ]]
        """,
        *["--second-node", work / "scratch"],
    )


def test_a_job_on_two_nodes_gets_the_local_path_only_if_both_have_it(work):
    cluster(
        work,
        """
        head -c 3000000 /dev/urandom >large
        reshape-store prologue job "$DATA" large >stage.sh
        cat >job.sh <<'JOB'
#!/bin/bash -ex
copies() { srun --ntasks-per-node=1 -n 2 find scratch -path '*/copy/*' | wc -l; }
source stage.sh
[[ $STAGED_1 == $PWD/scratch/* && $STAGED_2 == $PWD/large ]]
srun cmp "$STAGED_1" "$DATA"
[[ $(copies) == 2 ]]
srun -n 2 reshape-store release --all
# A request that fails takes back only its own leases.
reshape-store stage --convert "$DATA" && exit 1
[[ $(copies) == 2 ]]
reshape-store release
[[ $(copies) == 0 ]]
reshape-store run --require "$DATA" -- srun cmp "$DATA" "$DATA"
[[ $(copies) == 0 ]]
echo passed
JOB
        batch -N 2 -n 4 job.sh
        grep -x passed job.out
        grep 'Warning: .*large: not staged: on .* has room for' job.out
        """,
        *["--second-node", work / "scratch"],
    )


def test_the_jobs_options_for_srun_do_not_reach_the_step_that_stages(work):
    cluster(
        work,
        """
        cat >job.sh <<'JOB'
#!/bin/bash -ex
export SRUN_CPUS_PER_TASK=64 SLURM_CPUS_PER_TASK=64 SLURM_BCAST=/absent/x SLURM_PROLOG=$PWD/hook
export SLURM_GRES=gpu:8 SLURM_MEM_PER_CPU=100 SLURM_MEM_PER_NODE=100 SLURM_SRUN_MULTI=1 SLURM_HOSTFILE=absent
export SLURM_REMOTE_CWD=/absent SLURM_LABELIO=1 SRUN_ERROR=/absent/x SRUN_CONTAINER=/absent SLURM_GPUS=8
reshape-store stage --require "$DATA"
# The second node's scratch is a tmpfs, which may take half of this.
head -c 700000 /dev/urandom >large
SLURM_MEM_PER_NODE=1 reshape-store stage large 2>&1 | grep 'on second, .*(it is memory'
echo passed
JOB
        printf '#!/bin/sh\\ntouch pwned\\n' >hook; chmod +x hook
        batch -N 2 job.sh
        grep -x passed job.out
        """,
        *["--second-node", work / "scratch"],
    )


@pytest.fixture
def site(work, monkeypatch):
    """Options for a cluster with the site's hooks, from an installation that every user can run."""
    need(Path("/usr/bin/python3").exists(), "the system's Python")
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", work / "venv"], check=True)
    (packages,) = work.glob("venv/lib/*/site-packages")
    for package in (ROOT / "reshape_store", *(Path(each.__file__).parent for each in (click, google_crc32c))):
        shutil.copytree(package, packages / package.name)
    for libraries in Path(sysconfig.get_path("platlib")).glob("google_crc32c*.libs"):
        shutil.copytree(libraries, packages / libraries.name)
    install(work / "bin/reshape-store", f'#!/bin/sh\nexec {work}/venv/bin/python -Im reshape_store "$@"\n')
    options = []
    for hook in ("prolog", "epilog"):
        command = ["reshape-store", "prologue", f"site-{hook}", "--scratch", work / "scratch"]
        install(work / hook, subprocess.check_output(command, text=True))
        options += [f"--{hook}", work / hook]
    return options


def test_a_sites_hooks_stage_as_the_user_and_never_drain_the_node(work, site):
    cluster(
        work,
        """
        as_user() { setpriv --reuid=65534 --regid=65534 --clear-groups "$@"; }
        ask() { as_user srun --comment "$1" "${@:2}"; is_idle; }
        cp "$DATA" 'my data'; cp "$DATA" secret; chmod 600 secret

        ask "reshape-store 'my data'" sh -c '
            until [ -e scratch/*/*/copy ]; do sleep 0.1; done
            find scratch -name "my data" -user nobody
            reshape-store staged; reshape-store stage "my data" --format json
            cmp "$(reshape-store stage "my data")" "$DATA"' | tee job.out
        grep '^scratch/reshape-store-65534/' job.out
        grep 'held by job' job.out
        grep '"reused": true' job.out
        [[ -z $(find scratch -type f) ]]

        for request in secret absent "'unclosed" '--scratch=. x' '$(touch pwned) `touch pwned`; >pwned'; do
            [[ $(ask "reshape-store $request" sh -c 'find scratch -type f; echo ran') == ran ]]
        done
        [[ $(ask 'a remark' echo ran) == ran ]]

        job=$(as_user sbatch --parsable -o /dev/null --comment "reshape-store 'my data'" \\
            --wrap 'touch started; sleep 100')
        until_true '[[ -e started ]]'
        until_true '[[ $(find scratch -name "my data") ]]'
        scancel "$job"
        is_idle
        [[ -z $(find scratch -type f) && ! -e scratch/reshape-store-0 ]]

        rm venv/bin/python
        [[ $(ask "reshape-store 'my data'" echo ran) == ran ]]
        """,
        *site,
    )


def test_a_job_does_not_wait_for_a_slow_prolog_and_its_end_stops_the_staging(work, site):
    (packages,) = work.glob("venv/lib/*/site-packages")
    (packages / "slow.pth").write_text(
        "import os, sys, time; 'on-request' in sys.orig_argv and "
        f"(open('{work}/pid', 'w').write(str(os.getpid())), time.sleep(100))\n"
    )
    cluster(
        work,
        """
        cp "$DATA" data
        setpriv --reuid=65534 --regid=65534 --clear-groups srun --comment 'reshape-store data' \\
            sh -c 'until [ -s pid ]; do sleep 0.1; done
                kill -0 $(cat pid) && reshape-store stage data' >job.out
        [[ $(<job.out) == $PWD/scratch/* ]]
        is_idle
        until_true '[[ ! -e /proc/$(<pid) ]]'
        [[ -z $(find scratch -type f) ]]
        """,
        *site,
    )
