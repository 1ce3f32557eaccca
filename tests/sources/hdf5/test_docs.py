import re

from tests.support import ROOT


def test_the_examples_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    example = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "hdf5.md").read_text(), re.DOTALL))
    exec(example, {})
    assert (tmp_path / "trials.zarr" / "trials" / "keys").is_dir()
