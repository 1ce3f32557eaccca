"""A kill, a full disk or a second writer loses no committed row."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support import ROOT, TOOLS, need

PROGRAM = [sys.executable, Path(__file__).with_name("failures.py")]
ENVIRONMENT = os.environ | {"PYTHONPATH": str(ROOT)}


def test_on_a_local_disk(tmp_path):
    assert subprocess.check_output([*PROGRAM, tmp_path], env=ENVIRONMENT) == b"survived\n"


def test_on_nfs():
    need(shutil.which("linux.uml"), "User-mode Linux and an NFS server; see .ci/needs/cluster.sh")
    command = [TOOLS / "with-nfs", "--mem", "1G", "--", *PROGRAM]
    assert subprocess.check_output(command, env=ENVIRONMENT) == b"survived\n" * 2
