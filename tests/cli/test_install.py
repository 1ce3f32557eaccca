"""The package works once it is installed, away from the checkout."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import CORPUS, ROOT, need


@pytest.mark.skipif(not os.environ.get("RESHAPE_STORE_TEST_ALL"), reason="installs packages; .ci/run does")
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_command_converts(origin, tmp_path):
    need(shutil.which("git") and (ROOT / ".git").exists(), "a git checkout")
    uv, package = [sys.executable, "-m", "uv", "--quiet"], f"git+{ROOT.as_uri()}"
    if origin == "wheel":
        subprocess.run([*uv, "build", "--wheel", "--out-dir", tmp_path, ROOT], check=True)
        (package,) = tmp_path.glob("*.whl")
    places = {"UV_TOOL_DIR": str(tmp_path / "tools"), "UV_TOOL_BIN_DIR": str(tmp_path / "bin")}
    subprocess.run(
        [*uv, "tool", "install", "--python", sys.executable, package], env=os.environ | places, check=True
    )
    assert list(tmp_path.glob("tools/*/lib/*/site-packages/reshape_store/py.typed"))
    source, command = CORPUS / "compress_zstd.jld2", tmp_path / "bin" / "reshape-store"
    subprocess.run([command, "convert", source, "out.zarr"], cwd=tmp_path, check=True)
    assert "Every value" in subprocess.check_output(
        [command, "verify", "out.zarr", "--source", source], cwd=tmp_path, text=True
    )
