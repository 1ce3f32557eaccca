"""On a real Linux NFS client and server."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.staging.helpers import big_store
from tests.support import CORPUS, TOOLS, need

need(shutil.which("linux.uml"), "User-mode Linux and an NFS server; see .ci/needs/cluster.sh")


@pytest.mark.parametrize(("version", "type"), [("3", "nfs"), ("4.2", "nfs4")])
def test_converting_and_staging(tmp_path, version, type):
    shutil.copy(CORPUS / "ragged.jld2", tmp_path)
    big = big_store(tmp_path / "big.zarr", 10)["big"]
    guest = [sys.executable, Path(__file__).with_name("nfs_guest.py")]
    command = [TOOLS / "with-nfs", "--vers", version, "--seed", tmp_path, "--mem", "1G", "--", *guest]
    facts = json.loads(subprocess.check_output(command))

    assert facts["mounts"] == [[type, "network"], ["ext4", "local"]]
    assert facts["nfs as scratch"] is None
    rows = json.loads((CORPUS / "ragged.json").read_text())["variables"]["x"]["value"]
    assert [facts[name] for name in ("from", "onto", "staged", "cached")] == [rows] * 4
    assert (facts["is equal"], facts["sum"]) == (True, pytest.approx(big.sum()))
    assert facts["reads of the copy"] == 0 < facts["reads of the original"]
    # Ten of a mebibyte, and the small files.
    assert 10 <= facts["reads to stage"] < 25
