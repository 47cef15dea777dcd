"""Ordinary runaway programs, and what a program can see, under real bubblewrap."""

import asyncio
import socket
import time

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cas_dist.config import PythonConfig
from cas_dist.config.loading import load_config
from cas_dist.errors import InputError
from cas_dist.tools.base import shorten
from cas_dist.tools.choice import make_tool
from cas_dist.tools.sandbox import Sandbox


@pytest.fixture(scope="module")
def sandbox():
    return Sandbox(PythonConfig(time_s=1))


def call(*programs, overrides=()):
    async def run():
        tool = make_tool(load_config(["tool=python", *overrides]), None)
        return await asyncio.gather(*(tool(program, 1.0) for program in programs))

    return asyncio.run(run())


def sandboxed_processes():
    return {
        each.pid
        for each in psutil.process_iter(["cmdline"])
        if "/runner.py" in (each.info["cmdline"] or [])
    }


def test_numpy_sympy_and_final_answer():
    program = """
import numpy, sympy
x = sympy.Symbol("x")
print(numpy.linalg.det(numpy.eye(300) * 1), "é")
final_answer(sympy.solve(x**2 - 4)[1])
"""
    assert call(program) == ["1.0 é\n\\boxed{2}"]


@pytest.mark.parametrize(
    ("program", "output"),
    [
        ("print('lost')\n1 / 0", "ZeroDivisionError: division by zero"),
        ("def f(:", "SyntaxError: invalid syntax"),
        ("input()", "EOFError: EOF when reading a line"),
        ("print('kept'); exit()", "kept"),
        ("exit(3)", "The exit status was 3"),
        ("x = 1", ""),
        ("import sys; sys.exit('bwrap: not really')", "bwrap: not really"),
    ],
)
def test_an_error_gives_its_last_line(sandbox, program, output):
    assert sandbox.run(program) == output


def test_long_output_keeps_both_ends():
    [output] = call("print('start', *range(100_000), 'end')")
    assert (len(output), output[:9], output[-9:]) == (512, "start 0 1", "99999 end")


@given(st.text(max_size=40), st.integers(0, 30))
def test_shortening_keeps_to_its_limit_and_invents_nothing(text, limit):
    short = shorten(text := text.replace("…", ""), limit)
    head, _, tail = short.partition("…")
    assert len(short) == min(len(text), limit)
    assert text.startswith(head) and text.endswith(tail)


@pytest.mark.parametrize(
    ("program", "cause"),
    [
        ("while True: pass", "computed for more than 1 s"),
        ("import time; time.sleep(999)", "ran for more than 4 s"),
        ("x = bytearray(10**10)", "MemoryError"),
        ("x = []\nwhile True: x.append(bytes(10**8))", "MemoryError"),
        ("while True: print('x' * 1000)", "File too large"),
        ("for n in range(999): open(str(n), 'wb').write(bytes(10**6))", "No space left"),
        ("import os\nfor _ in range(200): os.fork() or os._exit(0)", "PermissionError"),
        ("import multiprocessing; multiprocessing.Pool(200)", "Error"),
        ("def f(): f()\nf()", "RecursionError"),
    ],
)
def test_a_runaway_ends_in_a_short_observation_and_leaves_nothing(sandbox, program, cause):
    processes, descriptors = sandboxed_processes(), psutil.Process().num_fds()
    output = sandbox.run(program)
    assert cause in output
    assert len(output) < 200
    left = [psutil.Process(pid) for pid in sandboxed_processes() - processes]
    assert not psutil.wait_procs(left, timeout=5)[1]
    assert psutil.Process().num_fds() == descriptors
    assert sandbox.run("import os; print(os.listdir('/tmp'))") == "[]"


def test_a_program_sees_no_file_variable_or_server_outside(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", "private")
    (secret := tmp_path / "notes.txt").write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as server:
        read, source, variable, connect, written, other = call(
            f"print(open({str(secret)!r}).read())",
            f"print(open({__file__!r}).read())",
            "import os; print(os.environ)",
            f"import socket; socket.create_connection({server.getsockname()})",
            "import numpy; open(numpy.__file__, 'r+')",
            "import pytest",
        )
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()
    assert read.startswith("FileNotFoundError") and source.startswith("FileNotFoundError")
    assert "PYTHONHOME" in variable and "private" not in variable
    assert connect.startswith("PermissionError")
    assert "Read-only file system" in written
    assert other.startswith("ModuleNotFoundError")


def test_calls_overlap_and_the_event_loop_goes_on():
    async def run():
        tool = make_tool(load_config(["tool=python", "tool.concurrency=3"]), None)
        program = "import time; print(time.time()); time.sleep(2); print(time.time())"
        calls = asyncio.gather(*(tool(program, 1.0) for _ in range(3)))
        ticks = []
        while not calls.done():
            ticks.append(time.time())
            await asyncio.sleep(0.01)
        return [list(map(float, output.split())) for output in await calls], ticks

    spans, ticks = asyncio.run(run())
    last_start, first_end = max(span[0] for span in spans), min(span[1] for span in spans)
    assert any(last_start < tick < first_end for tick in ticks)


@pytest.mark.parametrize(
    ("script", "cause"),
    [(None, "no bwrap"), ("echo 'bwrap: No permissions' >&2; exit 1", "No permissions")],
)
def test_without_isolation_it_refuses_and_says_what_to_install(
    tmp_path, monkeypatch, script, cause
):
    if script:
        (tmp_path / "bwrap").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match=f"apt-get install bubblewrap.*{cause}"):
        Sandbox(PythonConfig())
