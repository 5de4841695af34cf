import hashlib
import os
import sqlite3
import uuid
from contextlib import closing, contextmanager

from .client import Client


@contextmanager
def neighbour_of(server):
    """No route makes keys, so this writes one for the other organization into the server's catalog."""
    secret = os.urandom(20)
    with closing(sqlite3.connect(server.data_dir / "catalog.db", timeout=60)) as catalog, catalog:
        catalog.execute(
            "INSERT INTO api_keys (id, org, hash, role, created_us) SELECT ?, id, ?, 'operator', 1"
            " FROM organizations WHERE id NOT IN (SELECT org FROM api_keys)",
            (uuid.uuid4().bytes, hashlib.sha256(secret).digest()),
        )
    with Client(server.url, f"berth_{secret.hex()}") as client:
        yield client
