"""One module for each group of measures. Its measure() adds its figures and their targets to the report."""

from . import command, idle, start, streams

GROUPS = {
    "start": start.measure,
    "command": command.measure,
    "idle": idle.measure,
    "streams": streams.measure,
}
