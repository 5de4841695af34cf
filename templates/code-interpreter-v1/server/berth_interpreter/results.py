"""From IPython's bundles of MIME types to the SDK's results."""

import base64
import contextlib
import datetime
import json
import math
from typing import Any

import numpy
import pandas
from matplotlib.figure import Figure

from . import charts

DATA_MAX_CELLS = 1_000_000
FIELDS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def plain(value: Any) -> Any:
    """What strict JSON can hold: the JavaScript SDK cannot parse a NaN."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, numpy.ndarray | numpy.bool_ | numpy.integer):
        return plain(value.tolist())
    if isinstance(value, numpy.floating):
        return plain(float(value))
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if value is pandas.NaT or value is pandas.NA:
        return None
    return value.isoformat() if isinstance(value, datetime.date | datetime.time) else str(value)


def structure_of(value: Any) -> dict[str, Any]:
    """What a bundle gets beyond IPython's own types."""
    if isinstance(value, Figure):
        return {"e2b/chart": charts.describe(value)}
    if isinstance(value, pandas.DataFrame) and value.size <= DATA_MAX_CELLS:
        return {"e2b/data": {name: column.tolist() for name, column in value.items()}}
    if isinstance(value, dict | list):
        with contextlib.suppress(TypeError, ValueError, RecursionError):
            return {"application/json": json.loads(json.dumps(value))}
    return {}


def event_of(bundle: dict[str, Any], *, is_main: bool) -> dict[str, Any]:
    event: dict[str, Any] = {"type": "result", "is_main_result": is_main}
    for kind, value in bundle.items():
        if kind in FIELDS:
            event[FIELDS[kind]] = plain(value)
        else:
            event.setdefault("extra", {})[kind] = plain(value)
    text = event.get("text")
    if isinstance(text, str) and len(text) > 1 and text[0] == text[-1] and text[0] in "'\"":
        event["text"] = text[1:-1]
    return event
