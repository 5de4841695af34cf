"""A host of private repositories: git's own http-backend, behind a password."""

import base64
import http.client
import io
import os
import subprocess
import uuid

from .network import Response

ENV = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"} | {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "test"), ("EMAIL", "test@example.com"))
}


class GitHost:
    """Call it as an origin's handler. It takes any user whose password is `token`."""

    def __init__(self, directory):
        self.directory = directory
        self.token = f"token-{uuid.uuid4().hex}"

    def git(self, repository, *args, input=b""):
        command = ["git", "-C", self.directory / repository, *args]
        return subprocess.check_output(command, input=input, env=ENV).decode().strip()

    def create(self, repository, content=b"hello\n"):
        """Its branch `main` has one commit, of one file, `data`."""
        (self.directory / repository).mkdir(parents=True)
        self.git(repository, "init", "--quiet", "--bare", "--initial-branch=main")
        blob = self.git(repository, "hash-object", "-w", "--stdin", input=content)
        tree = self.git(repository, "mktree", input=f"100644 blob {blob}\tdata\n".encode())
        self.git(
            repository, "update-ref", "refs/heads/main", self.git(repository, "commit-tree", "-mStart", tree)
        )

    def __call__(self, request):
        scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
        user, _, password = base64.b64decode(encoded).decode().partition(":")
        if (scheme, password) != ("Basic", self.token):
            return Response("who are you?\n", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        variables = {
            "GIT_PROJECT_ROOT": self.directory,
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": user,
            "REQUEST_METHOD": request.method,
            "PATH_INFO": request.path,
            "QUERY_STRING": request.query,
            "CONTENT_TYPE": request.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("Content-Encoding", ""),
            "GIT_PROTOCOL": request.headers.get("Git-Protocol", ""),
        }
        backend = subprocess.run(
            ["git", "http-backend"], input=request.body, env=ENV | variables, stdout=subprocess.PIPE
        )
        output = io.BytesIO(backend.stdout)
        headers = dict(http.client.parse_headers(output))
        status = int(headers.pop("Status", "200").split()[0])
        headers.pop("Content-Length", None)
        return Response(iter(lambda: output.read(65536), b""), status, headers)
