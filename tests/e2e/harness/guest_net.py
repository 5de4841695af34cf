"""Runs inside a guest, into which test_egress.py copies it: short ways to say things on the network."""

import json
import socket
import struct

socket.setdefaulttimeout(60)


def report(*values):
    print(json.dumps(values, default=lambda data: data.decode("latin-1")))


def connect(host, port):
    stream = socket.create_connection((host, port))
    stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return stream


def read_all(stream):
    return b"".join(iter(lambda: stream.recv(65536), b""))


def attempt(action, *args, **options):
    """Its result, or the name of its failure. A reset can come before a connect returns, or after."""
    try:
        return action(*args, **options)
    except (ConnectionResetError, BrokenPipeError):
        return "reset"
    except OSError as error:
        return "reset" if error.errno == 107 else getattr(error, "reason", None) or type(error).__name__


def say(host, port, words=b"\0ping"):
    """What comes back, once the words and the end of the stream have been sent."""

    def converse():
        with connect(host, port) as stream:
            stream.sendall(words)
            stream.shutdown(socket.SHUT_WR)
            return read_all(stream)

    return attempt(converse)


def secure(stream, sni):
    import ssl

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context.wrap_socket(stream, server_hostname=sni)


def request(host, line="GET /"):
    return f"{line} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n".encode()


def fetch(dial, port=80, host=None, sni=False, line="GET /"):
    """The status and the rest of the answer. `sni` is False for plain HTTP, and None for TLS with no name."""

    def converse():
        stream = connect(dial, port)
        with stream if sni is False else secure(stream, sni) as stream:
            stream.sendall(request(host or sni or dial, line))
            return read_all(stream)[len("HTTP/1.1 ") :]

    return attempt(converse)


def client_hello(sni):
    import ssl

    out = ssl.MemoryBIO()
    client = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), out, server_hostname=sni)
    try:
        client.do_handshake()
    except ssl.SSLWantReadError:
        return out.read()


def ask(server, name, kind=1, tcp=False):
    """The code of a DNS answer, and its address if it has one."""
    labels = b"".join(bytes([len(label)]) + label.encode() for label in name.split("."))
    query = struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    with socket.socket(type=socket.SOCK_STREAM if tcp else socket.SOCK_DGRAM) as stream:
        stream.connect((server, 53))
        stream.send((len(query).to_bytes(2) if tcp else b"") + query)
        answer = stream.recv(512)[2 * tcp :]
    return answer[3] & 15, socket.inet_ntoa(answer[-4:]) if answer[7] else None
