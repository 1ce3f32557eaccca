"""The examples of the general pages run as they stand. The other pages' are run beside their own tests."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import CORPUS, ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.DOTALL | re.MULTILINE)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


@pytest.mark.parametrize(
    "page",
    [
        "docs/converting.md",
        "docs/analyze.md",
        "docs/appending.md",
        "docs/combining.md",
        "docs/python.md",
        "docs/python-saving.md",
        "docs/pickles.md",
        "docs/architecture.md",
    ],
)
def test_examples_run(page, tmp_path):
    (tmp_path / "runs").mkdir()
    for name in ("data.jld2", "runs/1.jld2", "runs/2.jld2"):
        shutil.copy(CORPUS / "namedtuple_results.jld2", tmp_path / name)
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    shell, python = "".join(blocks(page, "sh")), "".join(blocks(page, "python"))
    assert shell or python
    for command in (["sh", "-ec", shell], [sys.executable, "-c", python]):
        done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    prose = re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        linked = page.parent / target if target else page
        assert linked.exists(), target
        assert not anchor or anchor in anchors(linked), f"{target}#{anchor}"
    assert page == PAGES[0] or f"({page.relative_to(ROOT)})" in PAGES[0].read_text()
