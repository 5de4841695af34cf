"""A DNS server in the far namespace, over UDP and TCP."""

import ipaddress
import socket
import struct
import threading
from typing import NamedTuple

from .listener import Listener
from .namespaces import far

TYPES = {1: "A", 28: "AAAA"}
ANSWER, TRUNCATED, NO_SUCH_NAME = 0x8580, 0x0200, 3
HEADER_BYTES, UDP_MAX_BYTES = 12, 512


class Query(NamedTuple):
    name: str
    type: str
    transport: str


class Resolver:
    """`records` maps a name, or "*.zone", to a list of addresses, or to a function that is given each Query
    and returns one. It may change at any time: answers have a TTL of 0. `queries` is the log."""

    def __init__(self, address, port=53):
        self.address, self.port = address, port
        self.records = {}
        self.queries = []
        self._tcp = Listener(self._serve_tcp, address, port)
        with far():
            self._udp = socket.socket(type=socket.SOCK_DGRAM)
        self._udp.bind((address, port))
        threading.Thread(target=self._serve_udp, daemon=True).start()

    def asked(self, name):
        return [query for query in self.queries if query.name == name]

    def _look_up(self, query):
        labels = query.name.split(".")
        for key in (query.name, *(".".join(["*", *labels[i:]]) for i in range(1, len(labels)))):
            if (found := self.records.get(key)) is not None:
                return found(query) if callable(found) else found
        return None

    def _answer(self, packet, transport):
        labels, at = [], HEADER_BYTES
        while size := packet[at]:
            labels.append(packet[at + 1 : at + 1 + size].decode("latin-1").lower())
            at += 1 + size
        (kind,) = struct.unpack_from("!H", packet, at + 1)
        question = packet[HEADER_BYTES : at + 5]
        query = Query(".".join(labels), TYPES.get(kind, str(kind)), transport)
        self.queries.append(query)

        found = self._look_up(query)
        flags = ANSWER | (NO_SUCH_NAME if found is None else 0)
        answers = [
            struct.pack("!HHHIH", 0xC000 | HEADER_BYTES, kind, 1, 0, len(address.packed)) + address.packed
            for address in map(ipaddress.ip_address, found or [])
            if query.type == ("A" if address.version == 4 else "AAAA")
        ]
        if transport == "udp" and HEADER_BYTES + len(question) + sum(map(len, answers)) > UDP_MAX_BYTES:
            flags, answers = flags | TRUNCATED, []
        return packet[:2] + struct.pack("!5H", flags, 1, len(answers), 0, 0) + question + b"".join(answers)

    def _serve_udp(self):
        while True:
            packet, peer = self._udp.recvfrom(4096)
            self._udp.sendto(self._answer(packet, "udp"), peer)

    def _serve_tcp(self, stream):
        while size := stream.recv(2, socket.MSG_WAITALL):
            answer = self._answer(stream.recv(int.from_bytes(size), socket.MSG_WAITALL), "tcp")
            stream.sendall(len(answer).to_bytes(2) + answer)
