"""Python programs under bubblewrap: one process, no network, and none of the user's files."""

import errno
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack
from importlib import import_module
from pathlib import Path
from typing import IO

from cas_dist.config import PythonConfig
from cas_dist.errors import InputError

PACKAGES = ("numpy", "sympy", "mpmath")
RUNNER = Path(__file__).with_name("sandbox_runner.py")
STARTED = b"\0"  # the runner's first output, which tells its failure from the program's
WALL_PER_CPU_SECOND = 4  # a program shares the cores, and may also sleep
KEPT_BYTES = 2**16  # of each end of the output

# The kernel's limit on processes does not bind root, and that on memory is for each process and
# leaves out the kernel's own stores. So these calls are refused instead.
REFUSED_CALLS = (
    *("clone", "clone3", "fork", "vfork", "unshare", "setns", "ptrace"),
    *("memfd_create", "memfd_secret", "shmget", "msgget", "semget", "mq_open"),
    *("add_key", "keyctl", "request_key"),  # the user's keyring is in no namespace
    *("socket", "socketpair", "io_uring_setup", "bpf", "perf_event_open", "userfaultfd"),
)
INSTALL = (
    "tool=python needs bubblewrap 0.7 or newer (`apt-get install bubblewrap` or "
    "`conda install -c conda-forge bubblewrap`), libseccomp, and leave to create user namespaces"
)


class Sandbox:
    def __init__(self, limits: PythonConfig) -> None:
        """Refuses to start unless a program really runs in isolation."""
        self._limits, self.wall_s = limits, WALL_PER_CPU_SECOND * limits.time_s
        if (bwrap := shutil.which("bwrap")) is None:
            raise InputError(f"{INSTALL}: there is no bwrap on the PATH")
        try:
            self._filter = _call_filter()
            self._command = [bwrap, *_isolation(limits), *_mounts()]
            outcome = self.run("import numpy; print('works')")
        except RuntimeError as error:
            raise InputError(f"{INSTALL}: {error}") from error
        if outcome != "works":
            raise InputError(f"NumPy does not load in the sandbox: {outcome}")

    def run(self, program: str) -> str:
        """What the program printed, or else why it stopped."""
        limits, wall_s = self._limits, self.wall_s
        with ExitStack() as files:
            source, calls, output, errors = (
                files.enter_context(_memory_file(content))
                for content in (program.encode(errors="replace"), self._filter, b"", b"")
            )
            command = [*self._command, "--seccomp", str(calls.fileno()), "--remount-ro", "/"]
            command += ["/python/bin/python", "-S", "-u", "-X", "utf8", "/runner.py"]
            command += map(str, (limits.time_s, limits.memory_mib, limits.scratch_mib))
            try:
                status = subprocess.run(
                    command,
                    stdin=source,
                    stdout=output,
                    stderr=errors,
                    pass_fds=[calls.fileno()],
                    env={},
                    timeout=wall_s,
                ).returncode
            except subprocess.TimeoutExpired:
                return f"TimeoutError: the program ran for more than {wall_s} s"
            printed, complaint = _both_ends(output), _both_ends(errors).strip()
        if not printed.startswith(STARTED.decode()) and complaint.startswith("bwrap:"):
            raise RuntimeError(complaint)
        if status == 128 + signal.SIGXCPU:
            return f"TimeoutError: the program computed for more than {limits.time_s} s"
        if status:
            return complaint.splitlines()[-1] if complaint else f"The exit status was {status}"
        return printed[len(STARTED) :].strip()


def _isolation(limits: PythonConfig) -> list[str]:
    variables = {
        "HOME": "/tmp",
        "PYTHONHOME": "/python",
        "PYTHONPATH": "/packages",
        "PYTHONHASHSEED": "0",
        "LD_LIBRARY_PATH": "/python/lib",
        "OMP_NUM_THREADS": "1",
    }
    return [
        *("--unshare-all", "--unshare-user", "--die-with-parent", "--new-session"),
        *("--cap-drop", "ALL", "--uid", "65534", "--gid", "65534", "--hostname", "sandbox"),
        *("--size", str(limits.scratch_mib * 2**20), "--tmpfs", "/tmp", "--chdir", "/tmp"),
        *("--dev", "/dev", "--remount-ro", "/dev"),
        *(part for pair in variables.items() for part in ("--setenv", *pair)),
    ]


def _mounts() -> Iterator[str]:
    """The system's libraries, the interpreter and three packages, all read-only."""
    mounts = {name: Path(name) for name in ("/lib", "/lib64", "/usr/lib", "/usr/lib64")}
    mounts |= {f"/python/{name}": Path(sys.base_prefix, name) for name in ("lib", "lib64")}
    mounts |= {"/python/bin/python": Path(sys.executable).resolve(), "/runner.py": RUNNER}
    for name in PACKAGES:
        # Importing also writes the bytecode, which each program would otherwise compile again.
        folder = Path(import_module(name).__path__[0])
        mounts[f"/packages/{name}"] = folder
        mounts[f"/packages/{name}.libs"] = folder.with_suffix(".libs")
    for inside, outside in mounts.items():
        if outside.exists():
            yield from ("--ro-bind", str(outside), inside)
            # Other packages, which may be the user's own, lie among the libraries.
            for packages in outside.glob("python3*/*-packages"):
                hidden = f"{inside}/{packages.relative_to(outside)}"
                yield from ("--tmpfs", hidden, "--remount-ro", hidden)


def _call_filter() -> bytes:
    import pyseccomp

    calls = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    for name in REFUSED_CALLS:
        if pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, name) != -1:
            calls.add_rule(pyseccomp.ERRNO(errno.EPERM), name)
    with _memory_file(b"") as file:
        calls.export_bpf(file)
        file.seek(0)
        return file.read()


def _memory_file(content: bytes) -> IO[bytes]:
    descriptor = os.memfd_create("sandbox")
    os.pwrite(descriptor, content, 0)
    return os.fdopen(descriptor, "r+b", buffering=0)


def _both_ends(file: IO[bytes]) -> str:
    size = file.seek(0, os.SEEK_END)
    ends = (
        os.pread(file.fileno(), KEPT_BYTES, at) for at in (0, max(KEPT_BYTES, size - KEPT_BYTES))
    )
    return b"".join(ends).decode(errors="replace")
