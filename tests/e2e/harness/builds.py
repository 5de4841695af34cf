"""Builds templates through the API."""

import hashlib
import json

from .client import expect
from .contract import check_schema


def upload(api, archive):
    """Gives its hash."""
    name = hashlib.sha256(archive).hexdigest()
    expect(api.put(f"/v1/uploads/{name}", content=archive))
    return name


class Build:
    """Starts one, from the fields of its request. `source` stands for `from`."""

    def __init__(self, api, name, source=None, **fields):
        self.api = api
        request = fields | ({"from": source} if source else {})
        self.id = expect(api.post(f"/v1/templates/{name}/builds", json=request), 202)["id"]
        self.path = f"/v1/builds/{self.id}"

    def get(self):
        return expect(self.api.get(self.path))

    def follow(self, **headers):
        """Yields the entries of its log as they come, to its end."""
        headers["Accept"] = "text/event-stream"
        with self.api.stream("GET", f"{self.path}/logs", headers=headers, timeout=600) as response:
            assert response.status_code == 200, response.read()
            for line in response.iter_lines():
                if line.startswith("event:"):
                    event = line.split()[1]
                elif line.startswith("data:") and event == "log":
                    yield check_schema("BuildLogEntry", json.loads(line.removeprefix("data:")))
            assert event == "end"

    def await_line(self, text):
        assert any(entry["text"] == text for entry in self.follow()), self.get()

    def end(self):
        self.log = list(self.follow())
        return self.get()

    def ready(self):
        ended = self.end()
        assert ended["state"] == "ready", (ended, self.log)
        self.digest = ended["digest"]
        return self

    def failure(self):
        ended = self.end()
        assert ended["state"] == "failed", (ended, self.log)
        return ended["failure"]

    @property
    def cached_steps(self):
        return [entry["step"] for entry in self.log if (entry["kind"], entry["text"]) == ("note", "cached")]
