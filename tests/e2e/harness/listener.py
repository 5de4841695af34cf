"""A TCP server in the far namespace, with a thread for each connection."""

import contextlib
import socket
import threading
from dataclasses import dataclass

from .namespaces import far


def family(address):
    return socket.AF_INET6 if ":" in address else socket.AF_INET


@dataclass
class Connection:
    peer: str
    sni: str | None = None
    alpn: str | None = None
    ended: bool = False


def echo(stream):
    while data := stream.recv(65536):
        stream.sendall(data)


class Listener:
    """Calls serve(socket) for each connection, after a handshake if `tls` is an SSLContext. A peer that goes
    away is no failure; whatever else `serve` raises fails the test. `connections` is the log."""

    def __init__(self, serve, address, port, tls=None):
        self.serve, self.address, self.tls = serve, address, tls
        self.connections = []
        self._open = {}
        if tls:
            tls.sni_callback = lambda stream, name, _: setattr(stream, "sni", name)
        self._failures = []
        with far():
            self._socket = socket.create_server((address, port), family=family(address), backlog=1024)
        self.port = self._socket.getsockname()[1]
        self._thread = threading.Thread(target=self._accept, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def _accept(self):
        while True:
            try:
                stream, peer = self._socket.accept()
            except OSError:
                return
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            entry = Connection(peer[0])
            self.connections.append(entry)
            self._open[id(entry)] = stream
            threading.Thread(target=self._converse, args=(stream, entry), daemon=True).start()

    def _converse(self, stream, entry):
        try:
            if self.tls:
                stream = self.tls.wrap_socket(stream, server_side=True, do_handshake_on_connect=False)
                self._open[id(entry)] = stream
                stream.do_handshake()
                entry.sni, entry.alpn = getattr(stream, "sni", None), stream.selected_alpn_protocol()
            self.serve(stream)
        except OSError:
            pass
        except Exception as failure:
            self._failures.append(failure)
        finally:
            del self._open[id(entry)]
            stream.close()
            entry.ended = True

    def close(self):
        """Ends the open connections too. Repeatable."""
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._thread.join()
        self._socket.close()
        for stream in list(self._open.values()):
            with contextlib.suppress(OSError):
                socket.socket.shutdown(stream, socket.SHUT_RDWR)
        if self._failures:
            raise self._failures[0]
