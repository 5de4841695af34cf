"""The code interpreter's template, for the tests that need it."""

from . import outside
from .server import BERTH, clean_environment

INTERPRETER = "code-interpreter-v1"


def prepare_interpreter(server):
    """The tests have no uplink, so its disk is built outside. A native create waits for all the rest."""
    outside.run(BERTH, "template", "build", INTERPRETER, env=clean_environment())
    server.create(template=INTERPRETER).delete()
