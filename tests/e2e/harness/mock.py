"""A stand-in for the server, for what a real one would never send, or only at great cost."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

from .cli import Cli


@contextmanager
def mock_server(answer):
    """Gives a Cli that talks to it. answer(method, target) returns a dict, or bytes and the size to claim."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def reply(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            given = answer(self.command, self.path)
            body, size = (json.dumps(given).encode(), None) if isinstance(given, dict) else given
            self.send_response(200)
            self.send_header("Content-Length", str(size or len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

        do_GET = do_POST = do_DELETE = reply

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield Cli(url=f"http://127.0.0.1:{server.server_port}", token="unused")
        finally:
            server.shutdown()
