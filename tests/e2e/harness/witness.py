"""A process in a guest whose state is nowhere but in memory, and so shows where that memory came from."""

import uuid

# /dev/shm is empty after a boot.
START = """
mkfifo /dev/shm/ask /dev/shm/answer
while read new </dev/shm/ask; do mind=$mind$new; echo "$mind" >/dev/shm/answer; done >/dev/null 2>&1 &
"""
ASK = 'if [ -p /dev/shm/ask ]; then echo "$WORD" >/dev/shm/ask; cat /dev/shm/answer; fi'


def plant(sandbox):
    """Starts it, and returns the random text that it now remembers."""
    return sandbox.sh(START + ASK, env={"WORD": uuid.uuid4().hex}).strip()


def tell(sandbox, word):
    """Adds to what it remembers, and returns all of that."""
    return sandbox.sh(ASK, env={"WORD": word}, timeout="100s").strip()


def recall(sandbox):
    """What it remembers; empty if the guest has booted since."""
    return tell(sandbox, "")
