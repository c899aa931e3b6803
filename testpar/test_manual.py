"""Every example in the README and the manual runs, and every link leads somewhere."""

import os
import re
import subprocess
import sys

import pytest
from helpers import ROOT, script, succeeds

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(language):
    return [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(
            re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)
        )
    ]


@pytest.mark.parametrize("code", examples("python"))
def test_python(tmp_path, code):
    succeeds(script(code, ranks=2 if "mpi4py" in code else None, cwd=tmp_path))


@pytest.mark.parametrize("lines", examples("console"))
def test_console(tmp_path, lines):
    path = {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
    commands = re.sub(r"^\$ ", "", lines, flags=re.M)
    subprocess.run(
        ["sh", "-ec", commands], cwd=tmp_path, env=os.environ | path, check=True, timeout=60
    )


def test_links():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            found = page.parent / target if target else page
            assert found.exists(), f"{page.name}: {target}"
            headings = re.findall(r"^#+ (.*)", found.read_text(), re.M) if anchor else [""]
            assert anchor in [h.lower().replace(" ", "-") for h in headings], (
                f"{page.name}: {anchor}"
            )
