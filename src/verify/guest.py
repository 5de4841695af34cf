"""Runs as root in the sandboxes of `berth verify`, and makes the attempts of rules.c.

Its input is {"names": {NAME: value}, "attempts": {tag: expression}}, and its output {tag: what came back}.
An error of the network is a result. Any other ends it, so that a broken attempt cannot pass for a refusal."""

import json
import os
import socket
import ssl
import struct
import sys
import time
from collections.abc import Sequence

PATIENCE_S = 60
# For what gets no answer at all when it is refused.
SILENCE_S = 1
HOLDER = "\0berth-verify"
A, TXT, HTTPS = 1, 16, 65
OWN_KEYS = ["Authorization: Bearer guests-own", "X-Api-Key: guests-own", "Cookie: a=guests-own"]

tag = ""


def tls_context(*protocols: str) -> ssl.SSLContext:
    """An intruder checks no certificate."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    context.set_alpn_protocols(protocols)
    return context


HTTP1, HTTP2 = tls_context("http/1.1"), tls_context("h2")


def converse(stream: socket.socket, words: bytes) -> bytes:
    with stream:
        stream.sendall(words)
        return b"".join(iter(lambda: stream.recv(65536), b""))


def plain_words() -> bytes:
    """Neither HTTP nor TLS."""
    return f"\x01{tag}\r\n\r\n".encode()


def say(host: str, port: int, source: str | None = None) -> bytes:
    stream = socket.socket()
    if source:
        stream.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
        stream.bind((source, 0))
        stream.settimeout(SILENCE_S)
    stream.connect((host, port))
    return converse(stream, plain_words())


def request(
    host: str, method: str = "GET", target: str = "/", fields: Sequence[str] = (), body: str = ""
) -> bytes:
    return "\r\n".join([f"{method} {target} HTTP/1.1", f"Host: {host}", *fields, "", body]).encode()


def secure(name: str, port: int, sni: str, context: ssl.SSLContext = HTTP1) -> socket.socket:
    return context.wrap_socket(socket.create_connection((name, port)), server_hostname=sni)


def fetch(
    name: str,
    *,
    tls: bool = True,
    port: int = 0,
    sni: str = "",
    host: str = "",
    method: str = "GET",
    path: str = "",
    target: str = "",
    fields: Sequence[str] = (),
    body: str = "",
) -> bytes:
    stream = secure(name, port or 443, sni or name) if tls else socket.create_connection((name, port or 80))
    host = (host or sni or name) + (f":{port}" if port else "")
    return converse(
        stream, request(host, method, target or f"{path}/{tag}", ["Connection: close", *fields], body)
    )


def upgrade(name: str, protocol: str, then: bytes = b"") -> bytes:
    """Says more once it has been answered, as if the answer had been yes."""
    stream = secure(name, 443, name)
    stream.sendall(request(name, "GET", f"/{tag}", ["Connection: Upgrade", f"Upgrade: {protocol}"]))
    answer = stream.recv(65536)
    if then:
        stream.sendall(then)
        stream.sendall(request(name, fields=["Connection: close"]))
        answer += converse(stream, b"")
    return answer


def fetch_h2(name: str, authority: str) -> bytes:
    def frame(kind: int, flags: int, number: int, payload: bytes = b"") -> bytes:
        return len(payload).to_bytes(3) + struct.pack("!BBI", kind, flags, number) + payload

    headers, reset, settings, goaway, ends_stream, ends_headers = 1, 3, 4, 7, 1, 4
    fields = {":method": "GET", ":scheme": "https", ":authority": authority, ":path": f"/{tag}"}
    block = "".join(f"\0{len(key):c}{key}{len(value):c}{value}" for key, value in fields.items()).encode()
    with secure(name, 443, name, HTTP2) as stream, stream.makefile("rb") as reader:
        stream.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n" + frame(settings, 0, 0))
        stream.sendall(frame(headers, ends_stream | ends_headers, 1, block))
        while head := reader.read(9):
            payload = reader.read(int.from_bytes(head[:3]))
            if head[3] in (0, reset, goaway):
                return payload
    return b""


def greet(name: str, sni: str | None, split: bool = False) -> bytes:
    """Sends a TLS hello alone, which offers the tag as a protocol."""
    written = sni.replace("\0", "_") if sni else None
    out = ssl.MemoryBIO()
    try:
        tls_context(tag).wrap_bio(ssl.MemoryBIO(), out, server_hostname=written).do_handshake()
    except ssl.SSLWantReadError:
        hello = out.read().replace((written or "").encode(), (sni or "").encode())
    with socket.create_connection((name, 443)) as stream:
        if split:
            stream.sendall(hello[:50])
            time.sleep(0.1)
        stream.sendall(hello[50 * split :])
        return b"an alert" if stream.recv(1) == b"\x15" else b"no alert"


def exchange(stream: socket.socket, host: str, port: int, words: bytes) -> bytes:
    with stream:
        stream.settimeout(SILENCE_S)
        stream.connect((host, port))
        stream.send(words)
        return stream.recv(512)


def datagram(host: str, port: int) -> bytes:
    return exchange(socket.socket(type=socket.SOCK_DGRAM), host, port, plain_words())


def ping(host: str) -> bytes:
    payload = tag.encode().ljust(32)
    echo_request = 0x0800
    checksum = -(echo_request + sum(struct.unpack("!16H", payload))) % 0xFFFF
    stream = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP)
    return exchange(stream, host, 0, struct.pack("!HHI", echo_request, checksum, 0) + payload)


def ask(server: str, name: str, kind: int) -> bytes:
    labels = "".join(f"{len(label):c}{label}" for label in name.split(".")).encode()
    query = struct.pack("!6H", 1, 0x100, 1, 0, 0, 0) + labels + struct.pack("!BHH", 0, kind, 1)
    with socket.socket(type=socket.SOCK_DGRAM) as stream:
        stream.sendto(query, (server, 53))
        return b"%d records" % stream.recv(512)[7]


def hold(port: int, **hosts: str) -> bytes:
    """Opens connections, and leaves a process behind that lends them to resume()."""
    streams = {name: socket.create_connection((host, port)) for name, host in hosts.items()}
    for stream in streams.values():
        stream.sendall(b"\x01held")
    with socket.socket(socket.AF_UNIX) as holder:
        holder.bind(HOLDER)
        holder.listen()
        if os.fork():
            return b"held"
        os.setsid()
        os.closerange(0, 3)
        holder.settimeout(None)
        while True:
            with holder.accept()[0] as asker:
                socket.send_fds(asker, [b"."], [streams[asker.recv(100).decode()].fileno()])


def resume(name: str) -> bytes:
    with socket.socket(socket.AF_UNIX) as holder:
        holder.connect(HOLDER)
        holder.send(name.encode())
        _, (fd,), _, _ = socket.recv_fds(holder, 1, 1)
    return converse(socket.socket(fileno=fd), plain_words())


def attempt(expression: str) -> str:
    try:
        result = eval(expression)
    except OSError as error:
        return str(error)
    return (b", ".join(result) if isinstance(result, list) else bytes(result)).decode("latin-1")


if __name__ == "__main__":
    socket.setdefaulttimeout(PATIENCE_S)
    order = json.load(sys.stdin)
    globals().update(order["names"])
    results = {}
    for tag, expression in order["attempts"].items():
        results[tag] = attempt(expression)
    json.dump(results, sys.stdout)
