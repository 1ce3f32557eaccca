"""A folder as it would be on a network filesystem, with counts of what was asked of it."""

import importlib.util
import json
import os
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from benchmarks.harness import ROOT, Unavailable


@contextmanager
def slow_mount(backing: Path, point: Path, rtt_ms: float = 2, *options: object) -> Iterator[Path]:
    """Every mount starts cold."""
    if os.geteuid() or not shutil.which("fusermount3") or not importlib.util.find_spec("mfusepy"):
        raise Unavailable("slowfs needs root, fuse3 and mfusepy")
    point.mkdir(exist_ok=True)
    tool = [sys.executable, ROOT / "tests/tools/slowfs", "--rtt-ms", rtt_ms, *options, backing, point]
    command = [*map(str, tool), "--", "sh", "-c", "echo; cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        if not server.stdout.readline():
            raise Unavailable("slowfs could not mount")
        yield point


def counts(point: Path) -> dict[str, Any]:
    """`requests` and `bytes`, each by operation."""
    return json.loads(os.getxattr(point, "user.stats"))
