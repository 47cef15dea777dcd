"""Runs inside the sandbox: it lowers its own limits for good, then runs its standard input."""

import resource
import sys


def final_answer(value: object) -> None:
    print(f"\\boxed{{{value}}}")


def main() -> None:
    seconds, memory_mib, file_mib = map(int, sys.argv[1:])
    resource.setrlimit(resource.RLIMIT_CPU, (seconds, seconds + 1))
    for kind, limit in (
        (resource.RLIMIT_AS, memory_mib * 2**20),
        (resource.RLIMIT_FSIZE, file_mib * 2**20),  # the output is a file too
        (resource.RLIMIT_NOFILE, 64),
        (resource.RLIMIT_CORE, 0),
    ):
        resource.setrlimit(kind, (limit, limit))
    print(end="\0")
    names = {"__name__": "__main__", "final_answer": final_answer, "exit": sys.exit}
    exec(compile(sys.stdin.read(), "<program>", "exec"), names)


if __name__ == "__main__":
    main()
