"""Every example in the README and the manual runs, and every link leads somewhere.

A Python example runs by itself, on two ranks if it mentions mpi4py. One that begins with a comment
such as `# first.py` is saved under that name instead, for the page's console examples to run.
Those share a folder and run in order. If one shows any output, all of its output is compared.
"""

import os
import re
import signal
import subprocess
import sys

import pytest
from helpers import ROOT, script, succeeds

from vfd.testing._launch import end

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
FILE_NAME = re.compile(r"# (\w+\.py)\n")
# A shell may give way to its last command, or outlive it and report the signal.
KILLED = (-signal.SIGKILL, 128 + signal.SIGKILL)


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def type_in(command, folder):
    """What a terminal shows for this command. It must succeed, or be killed."""
    process = subprocess.Popen(
        command,
        shell=True,
        cwd=folder,
        env=os.environ | {"PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )
    try:
        output = process.communicate(timeout=60)[0]
    finally:
        end(process)
    if process.returncode in KILLED:
        return output.removesuffix("Killed\n") + "Killed\n"
    assert process.returncode == 0, f"$ {command}\n{output}"
    return output


def comparable(output):
    """Without what depends on the folder: inode numbers, a config's size, and column widths."""
    output = re.sub(r"subfile_\d+", "subfile_INODE", output)
    output = re.sub(r"(\.config) +\d+", r"\1 SIZE", output)
    return [" ".join(line.split()) for line in output.splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    "code",
    [
        pytest.param(code, id=f"{page.stem}-{number}")
        for page in PAGES
        for number, code in enumerate(examples(page, "python"))
        if not FILE_NAME.match(code)
    ],
)
def test_python(tmp_path, code):
    succeeds(script(code, ranks=2 if "mpi4py" in code else None, cwd=tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [
        pytest.param(page, id=page.stem)
        for page in PAGES
        if examples(page, "console") or any(map(FILE_NAME.match, examples(page, "python")))
    ],
)
def test_console(tmp_path, page):
    sessions = examples(page, "console")
    for code in examples(page, "python"):
        if name := FILE_NAME.match(code):
            assert name[1] in "".join(sessions), f"no command runs {name[1]}"
            (tmp_path / name[1]).write_text(code)
    for session in sessions:
        steps = [step.partition("\n")[::2] for step in re.split(r"^\$ ", session, flags=re.M)[1:]]
        assert session.startswith("$ ")
        for command, shown in steps:
            given = type_in(command, tmp_path).replace(str(tmp_path.resolve()), "/home/you")
            if given.endswith("Killed\n") or any(output for _, output in steps):
                assert comparable(given) == comparable(shown), f"$ {command}"


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text(), flags=re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]


def test_links():
    broken = []
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
            found = page.parent / target if target else page
            if not found.exists() or (anchor and anchor not in anchors(found)):
                broken.append(f"{page.name}: {target}#{anchor}")
    assert broken == []
