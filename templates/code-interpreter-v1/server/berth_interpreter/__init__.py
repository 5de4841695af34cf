"""The server that E2B's code interpreter SDKs talk to, in the guest.

    server ── contexts ── kernel ──> a process for each context: python_kernel.py, kernel.js or kernel.sh

A kernel's process has a socket as its standard input, and pipes as its output. It is sent a line for each
cell. It answers `started`, then events as lines of JSON that go to the client as they are, then `done`."""
