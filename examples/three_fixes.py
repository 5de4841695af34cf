"""Tries three fixes for a bug in three forks of a sandbox, and keeps the fork in which the test passes.

eval "$(berth env)" && python examples/three_fixes.py
"""

from concurrent.futures import ThreadPoolExecutor

from e2b import CommandExitException, Sandbox

CODE = "def is_leap(year):\n    return year % 4 == 0\n"
TEST = "from leap import *\nassert [is_leap(y) for y in (1900, 2000, 2023, 2024)] == [0, 1, 0, 1]\n"
FIXES = [
    "year % 4 == 0 and year % 100 != 0",
    "year % 400 == 0 or year % 4 == 0 and year % 100 != 0",
    "year % 400 == 0",
]


def passes(fork: Sandbox | Exception, fix: str) -> bool:
    if isinstance(fork, Exception):
        raise fork
    fork.files.write("leap.py", CODE.replace("year % 4 == 0", fix))
    try:
        fork.commands.run("python3 test_leap.py")
    except CommandExitException:
        fork.kill()
        return False
    return True


with Sandbox.create() as original:
    original.files.write("leap.py", CODE)
    original.files.write("test_leap.py", TEST)
    forks = original.fork(count=len(FIXES), timeout=600)

with ThreadPoolExecutor() as threads:
    for fork, fix, passed in zip(forks, FIXES, threads.map(passes, forks, FIXES), strict=True):
        print(
            f"{fix}: passes, kept as {fork.sandbox_id}"
            if passed and isinstance(fork, Sandbox)
            else f"{fix}: fails"
        )
