"""Runs `berth` as a user does: in a pipeline, or on a terminal."""

import fcntl
import os
import select
import struct
import subprocess
import termios
from contextlib import contextmanager

from .server import BERTH, clean_environment
from .waiting import PATIENCE, wait_until

TIMEOUT = 120 * PATIENCE


class Cli:
    """`settings` are as for clean_environment(). Arguments may be paths."""

    def __init__(self, **settings):
        self.env = clean_environment(**settings)

    def run(self, *args, status=0, input=None, env=None, cwd=None):
        """Checks the exit status. The output is bytes."""
        result = subprocess.run(
            [BERTH, *args],
            **({"stdin": subprocess.DEVNULL} if input is None else {"input": input}),
            env=self.env | (env or {}),
            cwd=cwd,
            capture_output=True,
            timeout=TIMEOUT,
            check=False,
        )
        assert result.returncode == status, result
        return result

    def __call__(self, *args, **options):
        """The standard output of a command that must succeed, as text."""
        return self.run(*args, **options).stdout.decode()

    def fails(self, *args, status=1, **options):
        """The one line that a failing command prints."""
        result = self.run(*args, status=status, **options)
        assert result.stdout == b""
        (line,) = result.stderr.decode().splitlines()
        assert line.startswith("berth: ")
        return line

    @contextmanager
    def start(self, *args, **streams):
        """Gives the running process, with pipes for its output."""
        streams = {
            "stdin": subprocess.DEVNULL,
            "stdout": subprocess.PIPE,
            "stderr": subprocess.PIPE,
        } | streams
        with subprocess.Popen([BERTH, *args], env=self.env, **streams) as process:
            try:
                yield process
            finally:
                process.kill()

    @contextmanager
    def on_terminal(self, *args, size=(24, 80)):
        terminal = Terminal(size)
        try:
            with self.start(
                *args,
                **dict.fromkeys(("stdin", "stdout", "stderr"), terminal.device),
                start_new_session=True,
                preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
            ) as terminal.process:
                yield terminal
        finally:
            terminal.close()


class Terminal:
    """The user's side of a real pseudo-terminal."""

    def __init__(self, size):
        self.keyboard, self.device = os.openpty()
        self.resize(*size)
        self.first_settings = termios.tcgetattr(self.device)
        self.process = None
        self.unread = b""

    def resize(self, rows, cols):
        fcntl.ioctl(self.keyboard, termios.TIOCSWINSZ, struct.pack("4H", rows, cols, 0, 0))

    def type(self, text):
        os.write(self.keyboard, text.encode())

    def shows(self, text):
        """Whether the text has appeared. If so, it and all before it are used up."""
        while select.select([self.keyboard], [], [], 0)[0]:
            self.unread += os.read(self.keyboard, 65536)
        _, found, rest = self.unread.partition(text.encode())
        if found:
            self.unread = rest
        return bool(found)

    def expect(self, text):
        wait_until(lambda: self.shows(text), f"{text!r} on the terminal")

    @property
    def as_at_first(self):
        return termios.tcgetattr(self.device) == self.first_settings

    def wait(self):
        return self.process.wait(timeout=TIMEOUT)

    def close(self):
        os.close(self.keyboard)
        os.close(self.device)
