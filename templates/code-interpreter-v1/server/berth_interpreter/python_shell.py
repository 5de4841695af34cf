"""IPython, with its results and errors turned into the SDK's events."""

import asyncio
import contextlib
import functools
import json
import os
import subprocess
import sys
from collections.abc import Callable, Coroutine
from typing import Any, Self

from IPython.core.async_helpers import get_asyncio_loop
from IPython.core.displayhook import DisplayHook
from IPython.core.displaypub import DisplayPublisher
from IPython.core.formatters import DisplayFormatter
from IPython.core.interactiveshell import InteractiveShell
from IPython.display import display
from PIL import Image
from traitlets.config import Config

from . import charts, results


class Formatter(DisplayFormatter):
    def format(self, obj: object, *args: Any, **options: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        bundle, metadata = super().format(obj, *args, **options)
        return (results.structure_of(obj) | bundle if bundle else bundle), metadata


class MainResult(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, Any], md_dict: object = None) -> None:
        self.shell.emit(results.event_of(format_dict, is_main=True))

    def finish_displayhook(self) -> None:
        pass

    def update_user_ns(self, result: object) -> None:
        if not self.shell.is_silent:
            super().update_user_ns(result)

    def quiet(self) -> bool:
        return not self.shell.is_silent and super().quiet()


class Publisher(DisplayPublisher):
    def publish(self, data: dict[str, Any], *_: object, **__: object) -> None:
        self.shell.emit(results.event_of(data, is_main=False))

    def clear_output(self, wait: bool = False) -> None:
        pass


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """IPython's own would leave an interrupted cell to go on during the next."""
    loop = get_asyncio_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    except KeyboardInterrupt:
        if task.cancel():
            with contextlib.suppress(asyncio.CancelledError):
                loop.run_until_complete(task)
        raise


def show_saved_images() -> None:
    """E2B's clients expect a picture that is saved to be a result too, also one of savefig()."""
    save = Image.Image.save

    @functools.wraps(save)
    def save_and_show(image: Any, fp: Any, *args: Any, **options: Any) -> None:
        save(image, fp, *args, **options)
        if isinstance(fp, str | os.PathLike) and image.mode in ("1", "L", "LA", "P", "RGB", "RGBA"):
            display(image)

    Image.Image.save = save_and_show
    Image.Image.show = lambda image, title=None: display(image)


class Shell(InteractiveShell):
    send: Callable[[str], None] | None = None
    is_silent = False
    _error: dict[str, str] | None = None

    @classmethod
    def create(cls) -> Self:
        config = Config(
            HistoryManager={"enabled": False},
            InteractiveShell={"colors": "NoColor", "xmode": "Plain"},
        )
        shell: Self = cls.instance(config=config, displayhook_class=MainResult, display_pub_class=Publisher)
        shell.loop_runner = run_coroutine
        shell.enable_matplotlib("inline")
        charts.watch_box_plots()
        show_saved_images()
        return shell

    def init_display_formatter(self) -> None:
        self.display_formatter = Formatter(parent=self)
        self.configurables.append(self.display_formatter)

    def enable_gui(self, gui: str | None = None) -> None:
        pass

    def ask_exit(self) -> None:
        raise SystemExit

    def system(self, cmd: str) -> None:
        """`!command`, with no terminal between it and the client."""
        sys.stdout.flush()
        self.user_ns["_exit_code"] = subprocess.call(["bash", "-c", self.var_expand(cmd, depth=1)])

    def _showtraceback(self, etype: type, evalue: BaseException, stb: list[str]) -> None:
        try:
            value = str(evalue)
        except Exception:
            value = ""
        self._error = {"name": etype.__name__, "value": value, "traceback": self.InteractiveTB.stb2text(stb)}

    def emit(self, event: dict[str, Any]) -> None:
        if self.send:
            self.send(json.dumps(event, allow_nan=False))

    def run(self, code: str, silent: bool) -> None:
        self._error, self.is_silent = None, silent
        outcome = self.run_cell(code, store_history=not silent)
        failure = outcome.error_before_exec or outcome.error_in_exec
        if failure and not self._error:
            self._showtraceback(type(failure), failure, [f"{type(failure).__name__}: {failure}"])
        if self._error:
            self.emit({"type": "error", **self._error})
