import json
import os
import signal
import sys
from pathlib import Path

import pytest

from benchmarks.slow_mount import counts
from tests.staging.helpers import AWKWARD, blob, contents, listing, stage, wait_for
from tests.support import COMMAND, run

ECHO = [
    sys.executable,
    "-c",
    "import json, os, sys; print(json.dumps([os.environ['STAGED'], *sys.argv[1:]]))",
]
# Says that it has started, then on a signal whether its data is still there.
PATIENT = (
    "import os, signal, sys\n"
    "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
    "print('ready', flush=True)\n"
    "number = signal.sigwait({signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP})\n"
    "print(int(number), os.path.exists(sys.argv[1])); sys.exit(7)"
)


def test_only_arguments_that_name_a_path_are_swapped(tmp_path, scratch):
    source = blob(tmp_path / AWKWARD)
    others = [f"{AWKWARD}.out", "", "--", "--keep", "a=b"]
    result = run(
        "run", AWKWARD, "--", *ECHO, source, f"./{AWKWARD}", f"--in={AWKWARD}", *others, cwd=tmp_path
    )
    copy, *arguments = json.loads(result.stdout)
    assert Path(copy).is_relative_to(scratch)
    assert arguments == [copy, copy, f"--in={copy}", *others]
    assert [line.partition(",")[0] for line in result.stderr.splitlines()] == [
        f"Swapped argument {number}" for number in (3, 4, 5)
    ]
    assert contents(scratch) == {}


def test_a_number_that_names_a_path_is_reported_when_it_is_swapped(tmp_path):
    blob(tmp_path / "10")
    result = run("run", "10", "--", "echo", "--epochs", "10", cwd=tmp_path)
    assert result.stderr == f"Swapped argument 2, 10, for {result.stdout.split()[1]}\n"


@pytest.mark.parametrize(
    ("command", "status"),
    [
        (["sh", "-c", "exit 42"], 42),
        (["sh", "-c", "kill -KILL $$"], 137),
        (["no-such-program"], 127),
        (["/"], 126),
        ([], 2),
    ],
)
def test_the_exit_status_is_the_commands(source, command, status):
    assert run("run", source, "--", *command).returncode == status
    assert listing() == []


def test_a_copy_stays_if_kept_or_held_by_another(source, tmp_path):
    run("run", "--keep", source, "--", "true")
    assert [(each["whole"], each["leases"]) for each in listing()] == [(True, [])]
    copy = stage(source)
    run("run", source, "--", "true")
    assert copy.exists()


def test_the_command_runs_even_with_no_scratch(source):
    result = run("run", "--scratch=/dev/null/none", source, "--", *ECHO, source)
    assert json.loads(result.stdout) == [str(source)] * 2
    assert "Warning" in result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGHUP])
def test_a_signal_is_passed_on_and_the_copy_outlasts_the_command(source, spawn, number):
    process = spawn(
        *[*COMMAND, "run", source, "--", sys.executable, "-c", PATIENT, source],
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    assert process.stdout.readline() == "ready\n"
    process.send_signal(number)
    assert (process.communicate()[0], process.returncode) == (f"{int(number)} True\n", 7)
    assert listing() == []


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_the_copying_and_leaves_nothing(mount, spawn, tmp_path, scratch, number):
    blob(tmp_path / "shared/data", 32)
    remote = mount("--mbps", 4)
    process = spawn(
        *[*COMMAND, "run", remote / "data", "--", "echo", "ran"],
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    )
    wait_for(lambda: counts(remote)["bytes"]["read"] > 2e6)
    process.send_signal(number)
    assert (process.communicate(), process.returncode) == (("", ""), 128 + number)
    assert contents(scratch) == {}
    assert counts(remote)["bytes"]["read"] < 20e6


def test_the_command_holds_its_copy_if_run_is_killed(source, spawn):
    process = spawn(*COMMAND, "run", source, "--", "sh", "-c", "echo ready; read line")
    process.stdout.readline()
    process.kill()
    process.wait()
    assert listing()[0]["leases"]
    process.stdin.close()
    wait_for(lambda: not listing()[0]["leases"])


def test_the_command_inherits_open_descriptors(source):
    reader, writer = os.pipe()
    run("run", source, "--", sys.executable, "-c", f"import os; os.write({writer}, b'hi')", pass_fds=[writer])
    os.close(writer)
    with os.fdopen(reader) as pipe:
        assert pipe.read() == "hi"
