"""SIGKILL at seeded points of `convert --overwrite` and of `stage` never leaves a part that looks whole."""

import os
import random
import shutil
import subprocess
import sys

import reshape_store as rs
from tests.support import CORPUS, ROOT, convert_small

OLD, NEW = CORPUS / "ragged.jld2", CORPUS / "ragged_one_huge_row.jld2"

# Each line that it is sent starts a child, which dies just before that many file operations have been done.
KILLER = """
import os, signal, sys
from pathlib import Path
from reshape_store import stage
from tests.support import convert_small
source, store = map(Path, sys.argv[1:])
KINDS = ("open", "os.rename", "os.mkdir", "os.remove", "os.rmdir")
for line in sys.stdin:
    if not (child := os.fork()):
        events = []
        def count(event, arguments):
            if event in KINDS and ".py" not in str(arguments[0]):
                events.append(event)
                if len(events) == int(line):
                    os.kill(os.getpid(), signal.SIGKILL)
        sys.addaudithook(count)
        ACTION
        print(len(events), flush=True)
        os._exit(0)
    if os.waitpid(child, 0)[1]:
        print("killed", flush=True)
"""


def test_the_old_or_the_new_store_is_whole_afterwards(tmp_path):
    store, found = tmp_path / "out.zarr", []
    command = [
        sys.executable,
        "-c",
        KILLER.replace("ACTION", "convert_small(source, store, (4096, 16384), 1 << 16)"),
        NEW,
        store,
    ]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:

        def convert(dying_at):
            convert_small(OLD, store)
            assert os.listdir(tmp_path) == ["out.zarr"]  # noqa: PTH208
            print(dying_at, file=killer.stdin, flush=True)
            return killer.stdout.readline()

        total = int(convert(0))
        # The swap comes near the end, and no step of it may be passed over.
        points = {*random.Random(0).sample(range(1, total), 50), *range(total - 35, total)}
        for point in sorted(points):
            convert(point)
            was_there = store.exists()
            source = OLD if len(rs.open(store)["x"]) == 10 else NEW
            rs.verify(store, source)
            found.append((was_there, source))
    assert set(found) == {(True, OLD), (False, OLD), (True, NEW)}


def test_the_next_stage_ends_with_one_whole_copy(tmp_path):
    store, scratch = tmp_path / "out.zarr", tmp_path / "scratch"
    convert_small(NEW, store, (1024, 2048))
    action = "with stage(source, scratch=store, require=True, keep=True): pass"
    command = [sys.executable, "-c", KILLER.replace("ACTION", action), store, scratch]
    with subprocess.Popen(
        command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as killer:

        def stage(dying_at):
            shutil.rmtree(scratch, ignore_errors=True)
            print(dying_at, file=killer.stdin, flush=True)
            return killer.stdout.readline()

        for point in random.Random(0).sample(range(1, int(stage(0)) - 5), 50):
            assert stage(point) == "killed\n"
            with rs.stage(store, scratch=scratch, require=True) as copy:
                rs.verify(copy, NEW)
                assert len(list(scratch.rglob("x/offsets/zarr.json"))) == 1
