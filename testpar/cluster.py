"""A mock cluster on one machine: hosts with their own names and disks, and one shared folder.

Each job gets private user, mount, network and process namespaces. Its only network device is a
loopback of its own, and all its processes end with it. MPICH's launcher starts a host by running
this file in place of rsh, which gives the host its name and mounts its disk at `local`.
"""

import fcntl
import os
import shlex
import socket
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

HOSTS = ("h1", "h2", "h3", "h4")
_PRIVATE = "unshare --user --map-root-user --mount --net --pid --fork --kill-child --mount-proc"
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class Cluster:
    def __init__(self, root):
        self.root, self.shared, self.local = root, root / "shared", root / "local"
        for folder in (self.shared, self.local, *(root / host for host in HOSTS)):
            folder.mkdir()
        self._rsh = root / "rsh"
        call = shlex.join([sys.executable, "-S", __file__, "host", str(root)])
        self._rsh.write_text(f'#!/bin/sh\nexec unshare --mount --uts {call} "$@"\n')
        self._rsh.chmod(0o755)

    def disk(self, host):
        """The folder that is `local` to a host."""
        return self.root / host

    def run(self, hosts, *arguments, small_disk="", limit=60):
        """Run Python with a rank for each name in `hosts`, such as "h1 h1 h2".

        For this job only, the host `small_disk` has an empty disk of 1 MiB in place of its own.
        """
        ranks = hosts.split()
        placement = ",".join(f"{host}:{ranks.count(host)}" for host in dict.fromkeys(ranks))
        launch = [Path(sys.executable).with_name("mpiexec"), "-n", len(ranks), "-hosts", placement]
        launch += ["-launcher", "rsh", "-launcher-exec", self._rsh, "-localhost", "127.0.0.1"]
        job = [sys.executable, "-S", __file__, "job", *launch, sys.executable, *arguments]
        variables = {
            "PYTHONPATH": str(Path(__file__).parent.parent / "tests"),
            "LOCAL": str(self.local),
            "SMALL_DISK": small_disk,
            # MPICH's other transport, UCX, will not connect two host names over loopback.
            "MPIR_CVAR_CH4_NETMOD": "ofi",
            "FI_PROVIDER": "tcp",
            "FI_TCP_IFACE": "lo",
        }
        return subprocess.run(
            [*_PRIVATE.split(), *map(str, job)],
            cwd=self.shared,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=limit,
        )

    def script(self, hosts, *parts, **keywords):
        return self.run(hosts, "-c", "\n".join(map(textwrap.dedent, parts)), **keywords)


def why_not(folder):
    """The reason that this machine cannot run the cluster, or None if it can."""
    if not Path(sys.executable).with_name("hydra_pmi_proxy").exists():
        return "the mock cluster needs the launcher of the mpich wheel"
    probe = f"{_PRIVATE} unshare --uts mount -t tmpfs none {shlex.quote(str(folder))}"
    done = subprocess.run(probe, shell=True, capture_output=True, text=True, timeout=30)
    return f"no private namespaces here: {done.stderr.strip()}" if done.returncode else None


def _start_job(*command):
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
    sys.exit(subprocess.run(command).returncode)


def _start_host(root, host, *words):
    socket.sethostname(host)
    small = host == os.environ["SMALL_DISK"]
    disk = ["-t", "tmpfs", "-o", "size=1m", "none"] if small else ["--bind", f"{root}/{host}"]
    subprocess.run(["mount", *disk, f"{root}/local"], check=True)
    os.execvp("sh", ["sh", "-c", " ".join(words)])  # As with rsh, a shell reads the words.


if __name__ == "__main__":
    {"job": _start_job, "host": _start_host}[sys.argv[1]](*sys.argv[2:])
