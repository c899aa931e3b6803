"""Starting ranks, and making sure that they end."""

from __future__ import annotations

import os
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache


@cache
def _launcher() -> list[str]:
    if given := os.environ.get("VFD_MPIEXEC"):
        return shlex.split(given)
    # The MPI wheels put theirs beside Python, which is not on PATH unless it was activated.
    found = shutil.which("mpiexec", path=os.path.dirname(sys.executable)) or shutil.which("mpiexec")
    if found is None:
        raise FileNotFoundError(
            "no mpiexec was found: install one with `pip install 'pyvfd[mpich]'`, "
            "or set VFD_MPIEXEC to your launcher"
        )
    about = subprocess.run([found, "--version"], capture_output=True, text=True, check=False).stdout
    if "Open" not in about:
        return [found]
    as_root = ["--allow-run-as-root"] if os.geteuid() == 0 else []
    return [found, "--oversubscribe", "--bind-to", "none", *as_root]


def command(ranks: int | None, *arguments: str) -> list[str]:
    """Python with these arguments, on that many ranks or by itself."""
    return [*([*_launcher(), "-n", str(ranks)] if ranks else []), sys.executable, *arguments]


def end(process: subprocess.Popen[bytes]) -> None:
    """End a job that was started in a session of its own. The launcher takes its ranks along."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        if process.poll() is None:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, number)
                process.wait(5)
