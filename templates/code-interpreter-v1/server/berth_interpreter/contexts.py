"""A context is a language, a directory and a queue of cells. Its process is started by the first of them."""

import os
import threading
import uuid
from collections import deque
from http import HTTPStatus

from .client import Client
from .kernel import Kernel
from .languages import ALIASES, LANGUAGES

HOME = "/home/user"
CONTEXTS_MAX = 128


class Refusal(Exception):
    def __init__(self, message: str, status: HTTPStatus = HTTPStatus.BAD_REQUEST) -> None:
        super().__init__(message)
        self.status = status


def language_named(name: str | None) -> str:
    name = (name or "python").strip().lower()
    language = ALIASES.get(name, name)
    if language not in LANGUAGES:
        raise Refusal(f"this template has no language {name[:100]!r}; it has {', '.join(LANGUAGES)}")
    return language


class Context:
    def __init__(self, language: str, cwd: str) -> None:
        self.id = str(uuid.uuid4())
        self.language = language
        self.cwd = cwd
        self._lock = threading.Lock()  # over the queue
        self._queue: deque[Client] = deque()
        self._kernel_lock = threading.Lock()  # over the rest
        self._kernel: Kernel | None = None
        self._count = 0
        self._removed = False

    def describe(self) -> dict[str, str]:
        return {"id": self.id, "language": self.language, "cwd": self.cwd}

    def start(self) -> Kernel:
        with self._kernel_lock:
            if self._removed:
                raise OSError("the context has been removed")
            if not self._kernel or self._kernel.ended:
                if not os.path.isdir(self.cwd):
                    raise OSError(f"its directory {self.cwd} is gone")
                self._kernel, self._count = Kernel(LANGUAGES[self.language], self.cwd), 0
            return self._kernel

    def stop(self, *, for_good: bool = False) -> None:
        with self._kernel_lock:
            if self._kernel:
                self._kernel.kill()
            self._kernel = None
            self._removed |= for_good

    def _run(self, code: str, variables: dict[str, str], client: Client, silent: bool) -> None:
        try:
            kernel = self.start()
        except OSError as error:
            client.send_error("KernelEnded", f"cannot start the interpreter: {error}")
            return
        self._count += not silent
        client.send("number_of_executions", execution_count=self._count)
        kernel.run(code, variables, client, silent)

    def execute(self, code: str, variables: dict[str, str], client: Client, *, silent: bool = False) -> None:
        """A cell whose client leaves before its turn is never run."""
        with self._lock:
            self._queue.append(client)
        try:
            while self._queue[0] is not client and not client.gone:
                client.wait()
            if not client.gone:
                self._run(code, variables, client, silent)
        finally:
            with self._lock:
                self._queue.remove(client)
                if self._queue:
                    self._queue[0].wake()


class Contexts:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._all: dict[str, Context] = {}
        self._defaults: dict[str, str] = {}

    def all(self) -> list[Context]:
        with self._lock:
            return list(self._all.values())

    def _add(self, language: str, cwd: str) -> Context:
        context = Context(language, cwd)
        self._all[context.id] = context
        return context

    def create(self, language: str | None, cwd: str | None) -> Context:
        directory = os.path.join(HOME, cwd) if cwd else HOME
        if not os.path.isdir(directory):
            raise Refusal(f"cwd {directory[:200]!r} is not a directory; make it first")
        with self._lock:
            if len(self._all) >= CONTEXTS_MAX:
                raise Refusal(f"a sandbox can have {CONTEXTS_MAX} contexts; remove some", HTTPStatus.CONFLICT)
            return self._add(language_named(language), directory)

    def default(self, name: str | None) -> Context:
        language = language_named(name)
        with self._lock:
            if self._defaults.get(language) not in self._all:
                self._defaults[language] = self._add(language, HOME).id
            return self._all[self._defaults[language]]

    def find(self, context_id: str) -> Context:
        if context := self._all.get(context_id):
            return context
        raise Refusal(f"there is no context {context_id[:100]!r}", HTTPStatus.NOT_FOUND)

    def remove(self, context_id: str) -> None:
        with self._lock:
            context = self._all.pop(self.find(context_id).id)
        context.stop(for_good=True)
