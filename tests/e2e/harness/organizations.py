"""Organizations, and clients that have their keys."""

import uuid
from contextlib import ExitStack, contextmanager

from .client import Client, expect
from .sandbox import Sandbox


class Organization:
    """A new organization on a server. `api` is a client with an admin's key. As a context manager, it deletes
    its sandboxes at the end."""

    def __init__(self, server, name=None, **fields):
        self.server = server
        self.name = name or f"org-{uuid.uuid4()}"
        self.id = expect(server.api.post("/v1/admin/organizations", json={"name": self.name, **fields}), 201)[
            "id"
        ]
        self.path = f"/v1/admin/organizations/{self.id}"
        self._clients = ExitStack()
        self.api = self.client("admin")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self._clients:
            # The server may have been restarted on another port.
            self.api.base_url = self.server.url
            for sandbox in self.api.list_all("/v1/sandboxes"):
                Sandbox(self.api, sandbox["id"]).delete()

    def remove(self):
        """Deletes it, with all that it has, unless that has been done."""
        with self._clients:
            response = self.server.api.delete(self.path)
            assert response.status_code in (200, 404), response.text

    def client(self, role, **fields):
        """One with a new key, which it also has as `key` and `key_id`."""
        body = {"name": role, "role": role, **fields}
        made = expect(self.server.api.post(f"{self.path}/api-keys", json=body), 201)
        client = self._clients.enter_context(Client(self.server.url, made["secret"]))
        client.key, client.key_id = made["secret"], made["api_key"]["id"]
        return client

    def create(self, **fields):
        return Sandbox.create(self.api, **fields)


@contextmanager
def neighbour_of(server):
    """A client with an admin's key of another organization."""
    with Organization(server) as other:
        yield other.api
