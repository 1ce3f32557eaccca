"""Kill a writer at each step of a commit, fill its disk, and start a second one, in each given folder.

It is a program so that it can run inside with-nfs, where it is given no folder and the disk really fills.
"""

import contextlib
import itertools
import os
import resource
import signal
import sys
import traceback
from pathlib import Path

import numpy as np

import reshape_store as rs
from reshape_store.pipeline import committing
from reshape_store.store.geometry import Sizes

STEPS = {"os.link", "os.rename", "os.mkdir", "os.rmdir", "os.remove"}
committing.Sizes = lambda: Sizes(1 << 14, 1 << 16)


def length(store):
    """The number of rows, which must all be right."""
    rs.verify(store)
    rows = np.asarray(rs.open(store)["x"])
    assert np.array_equal(rows, np.arange(len(rows)))
    return len(rows)


def append(store, start, count):
    with rs.writer(store, append=True) as writer:
        writer.append({"x": np.arange(start, start + count)})


def in_child(action):
    """The exit status of a child process that calls `action`."""
    if not (pid := os.fork()):
        try:
            action()
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def kill_at_each_step(store, events):
    append(store, 0, rows := 10_000)
    outcomes = []
    for step in itertools.count():

        def killed(step=step, rows=rows):
            seen = itertools.count()
            sys.addaudithook(
                lambda event, _: (
                    event in events and next(seen) == step and os.kill(os.getpid(), signal.SIGKILL)
                )
            )
            append(store, rows, 10)

        status = in_child(killed)
        # Take turns at who finds what the dead writer left: a reader, or the next writer.
        if step % 2:
            rs.writer(store, append=True).close()
        outcomes.append(length(store) - rows)
        rows += outcomes[-1]
        if status != -signal.SIGKILL:
            assert status == 0
            break
        rs.writer(store, append=True).close()
    assert outcomes == sorted(outcomes) and set(outcomes[:-1]) == {0, 10}, outcomes


@contextlib.contextmanager
def full_disk():
    if "LOCAL_DIR" not in os.environ:
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
        yield
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        return
    # The server exports the same disk.
    filler = Path(os.environ["LOCAL_DIR"], "filler")
    with filler.open("wb") as file:
        with contextlib.suppress(OSError):
            os.posix_fallocate(file.fileno(), 0, 1 << 36)
        file.truncate(os.fstat(file.fileno()).st_size - (1 << 20))
    yield
    filler.unlink()


def fill_the_disk(store):
    append(store, 0, 10_000)
    with full_disk():
        try:
            append(store, 10_000, 1_000_000)
            raise AssertionError("it had room")
        except rs.Error as error:
            assert "cannot write it" in str(error), error
    assert length(store) == 10_000
    append(store, 10_000, 5)
    assert length(store) == 10_005


def write_twice(store):
    def refused():
        try:
            append(store, 0, 1)
            raise AssertionError("a second writer got in")
        except rs.Error as error:
            assert "another run is writing it" in str(error), error

    with rs.writer(store, append=True) as writer:
        readers = []
        for start in range(0, 30_000, 10_000):
            assert in_child(refused) == 0
            writer.append({"x": np.arange(start, start + 10_000)})
            writer.commit()
            # On NFS, a file that a reader has open cannot be removed.
            readers.append(rs.open(store)["x"])
            assert readers[-1][-1] == start + 9_999
    assert length(store) == 30_000


if __name__ == "__main__":
    for folder in map(Path, sys.argv[1:] or [os.environ["NFS_DIR"], os.environ["LOCAL_DIR"]]):
        # The guest is slow, and the steps that it leaves out change only the work folder.
        if folder != Path(os.environ.get("LOCAL_DIR", "")):
            kill_at_each_step(folder / "killed.zarr", STEPS if sys.argv[1:] else {"os.link", "os.rename"})
            write_twice(folder / "twice.zarr")
        fill_the_disk(folder / "full.zarr")
        print("survived")
