import re
import shutil
import subprocess
import sys

from tests.staging.helpers import SHELL_COMMAND
from tests.support import CORPUS, ROOT


def test_the_examples_run(tmp_path, scratch):
    shutil.copyfile(CORPUS / "ragged.jld2", tmp_path / "data.jld2")
    prelude = f'reshape-store() {{ {SHELL_COMMAND} "$@"; }}\n'
    output = ""
    for language, code in re.findall(
        r"```(sh|python)\n(.*?)```", (ROOT / "docs/cluster.md").read_text(), re.DOTALL
    ):
        command = [sys.executable, "-c", code] if language == "python" else ["bash", "-ec", prelude + code]
        output += subprocess.check_output(command, cwd=tmp_path, text=True)
    assert "[200.125 200.25  200.375]" in output
    assert len(re.findall(f"^{re.escape(str(scratch))}/.*/data.zarr: ", output, re.MULTILINE)) == 2
