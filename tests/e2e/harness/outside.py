"""A process that stays in the host's namespaces, for the programs that download: the host's package
clients, and the build of `base`. Nothing else belongs out there."""

import json
import subprocess
import sys

helper = None


def start():
    global helper
    helper = subprocess.Popen(
        [sys.executable, "-I", __file__], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    )


def stop():
    helper.communicate()


def run(*argv, env=None, cwd=None, check=True):
    """Like subprocess.run(), with the output captured as text."""
    print(json.dumps({"args": argv, "env": env, "cwd": cwd}, default=str), file=helper.stdin, flush=True)
    result = subprocess.CompletedProcess(argv, *json.loads(helper.stdout.readline()))
    assert not check or result.returncode == 0, result
    return result


def serve():
    for line in sys.stdin:
        try:
            done = subprocess.run(
                **json.loads(line), stdin=subprocess.DEVNULL, capture_output=True, errors="replace"
            )
            answer = [done.returncode, done.stdout, done.stderr]
        except OSError as error:
            answer = [127, "", str(error)]
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    serve()
