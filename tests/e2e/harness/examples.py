"""Runs the programs in examples/, as a user would."""

import os
import subprocess
import sys

from .contract import ROOT


def example(name, *arguments, cwd=None, **variables):
    """Gives what it prints."""
    argv = [sys.executable, ROOT / "examples" / name, *arguments]
    return subprocess.check_output(argv, cwd=cwd, env=os.environ | variables, text=True)
