from contextlib import contextmanager

from .client import events, expect


class Sandbox:
    """A handle on a sandbox. As a context manager, it deletes the sandbox at the end."""

    def __init__(self, api, sandbox_id):
        self.api = api
        self.id = sandbox_id
        self.path = f"/v1/sandboxes/{sandbox_id}"

    @classmethod
    def create(cls, api, **fields):
        return cls(api, api.succeed(api.post("/v1/sandboxes", json=fields))["target_id"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.delete()

    def get(self):
        return expect(self.api.get(self.path))

    def exists(self):
        response = self.api.get(self.path)
        assert response.status_code in (200, 404), response.text
        return response.status_code == 200

    def update(self, **fields):
        return self.api.succeed(self.api.patch(self.path, json=fields))

    def delete(self):
        """One that has already gone is no failure."""
        response = self.api.delete(self.path)
        if response.status_code != 404:
            self.api.succeed(response)

    def post(self, verb, **fields):
        """The response to :pause, :fork and so on. With no fields, no body is sent."""
        return self.api.post(f"{self.path}:{verb}", json=fields or None)

    def act(self, verb, **fields):
        """The result of the same, which must succeed."""
        return self.api.succeed(self.post(verb, **fields))["result"]

    def checkpoint(self, **fields):
        """The snapshot's id."""
        return self.act("checkpoint", **fields)["snapshot_id"]

    def fork(self, **fields):
        """The children, all of which must start."""
        results = self.act("fork", **fields)["results"]
        assert all("sandbox_id" in result for result in results), results
        return [Sandbox(self.api, result["sandbox_id"]) for result in results]

    def snapshots(self):
        return self.api.list_all(f"{self.path}/snapshots")

    def exec(self, *argv, **fields):
        """The result, whatever the exit code."""
        return expect(self.api.post(f"{self.path}:exec", json={"command": argv, **fields}))

    def sh(self, script, **fields):
        """The standard output of a script that must succeed."""
        result = self.exec("sh", "-c", script, **fields)
        assert result["exit_code"] == 0, result
        return result["stdout"]

    def command(self, *argv, **fields):
        """A Command that its first attach will start."""
        return expect(self.api.post(f"{self.path}/commands", json={"command": argv, **fields}), 201)

    @contextmanager
    def attach(self, command, last_event_id=None):
        """Gives an iterator over a Command's events. Leaving the block hangs up."""
        headers = {"Authorization": f"Bearer {command['attach']['token']}"}
        if last_event_id is not None:
            headers["Last-Event-ID"] = last_event_id
        with self.api.stream("GET", command["attach"]["events_url"], headers=headers) as response:
            yield events(response)

    @contextmanager
    def stream(self, *argv, **fields):
        """Like command() and attach(), in one request."""
        with self.api.stream(
            "POST",
            f"{self.path}/commands",
            json={"command": argv, **fields},
            headers={"Accept": "text/event-stream"},
        ) as response:
            yield events(response)

    def write(self, path, content, **params):
        """`content` is bytes, text, or an iterator over bytes."""
        return expect(self.api.put(f"{self.path}/files", params={"path": path, **params}, content=content))

    def read(self, path, **params):
        return expect(self.api.get(f"{self.path}/files", params={"path": path, **params}))

    def files(self, verb, **fields):
        """The answer of files:stat, files:list and so on."""
        return expect(self.api.post(f"{self.path}/files:{verb}", json=fields))
