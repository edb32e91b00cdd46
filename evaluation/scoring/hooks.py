"""Runs the user's own code: one JSON line in, one JSON line out, from one lasting process.

A hook that hangs, crashes or prints something else ends the run with what it wrote to stderr.
One stray line would shift every later answer to the wrong case, so that is an error too.
"""

import asyncio
import os
import re
import shlex
import signal
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import IO, Annotated, Any, Self

import anyio
from pydantic import BeforeValidator, Field, model_validator

from understudy.policies import jsonio
from understudy.policies.config.documents import Section, mistake, one_or_many
from understudy.policies.config.fields import Milliseconds, RelativePath, TextFileField
from understudy.policies.errors import ConfigError
from understudy.policies.jsonio import JsonObject

MAX_LINE_BYTES = 64 * 2**20
_EXIT_WAIT_S = 1
_STDERR_SHOWN_BYTES = 1500
_HOST = Path(__file__).with_name("hook_host.py")
_ONE_LINE_EACH = "Print one line of JSON for each line read, and send logs to stderr."


def _words(typed: Any) -> Any:
    if isinstance(typed, list):
        return [str(word) for word in typed]
    return shlex.split(typed) if isinstance(typed, str) else typed


class Hook(Section):
    python: str | None = Field(None, description="`file.py:function` or `package.module:function`")
    command: Annotated[tuple[str, ...], BeforeValidator(_words)] = Field(
        (), description="A program that speaks JSON Lines. No shell is involved"
    )
    folder: RelativePath = Field(
        Path(), validate_default=True, description="Where it runs. By default, beside the suite"
    )
    interpreter: str | None = Field(None, description="The Python to run `python` with")
    sources: Annotated[tuple[TextFileField, ...], BeforeValidator(one_or_many)] = Field(
        (), description="Further files that its answers depend on, such as the ones it imports"
    )
    timeout_ms: Milliseconds = Field(30_000, description="For one answer, start-up included")

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if bool(self.python) == bool(self.command):
            raise mistake([], "needs either `python: file.py:function` or `command: node file.js`.")
        if self.python and not re.fullmatch(r".+:\w+", self.python):
            raise mistake(["python"], f"is {self.python!r}. Write it as file.py:function.")
        return self

    def __str__(self) -> str:
        return self.python or shlex.join(self.command)

    def definition(self) -> list[str]:
        """Changes when the files that it names do. Imports count only if listed in `sources`."""
        # A program at an absolute path is an interpreter, which differs between machines.
        names = [word for at, word in enumerate(self.command) if at or not word.startswith("/")]
        if self.python:
            module = self.python.rpartition(":")[0]
            folders = module.replace(".", "/")
            names = [module, f"{folders}.py", f"{folders}/__init__.py"]
        sources = [file.text for file in self.sources]
        for name in names:
            with suppress(OSError, ValueError):
                if (self.folder / name).is_file():
                    sources.append((self.folder / name).read_text(encoding="utf-8-sig"))
        return [str(self), *sources]


class Hooks:
    """The hooks of one run. Each starts when it is first asked."""

    def __init__(self) -> None:
        self._processes: dict[Hook, _Process] = {}

    async def ask(self, hook: Hook, question: JsonObject, about: str) -> Any:
        if hook not in self._processes:
            self._processes[hook] = _Process(hook)
        return await self._processes[hook].ask(question, about)

    async def finish(self) -> None:
        """Raises if any hook printed more lines than it was asked for."""
        for process in self._processes.values():
            await process.finish()

    async def stop(self) -> None:
        for process in self._processes.values():
            await process.stop()


@asynccontextmanager
async def open_hooks() -> AsyncIterator[Hooks]:
    hooks = Hooks()
    try:
        yield hooks
        await hooks.finish()
    finally:
        with anyio.CancelScope(shield=True):
            await hooks.stop()


def wrong_answer(hook: Hook, about: str, answer: Any, expected: str) -> ConfigError:
    return ConfigError(f"The hook `{hook}` gave {answer!r:.120} for {about}. Return {expected}.")


class _Process:
    def __init__(self, hook: Hook) -> None:
        self._hook = hook
        self._turn = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        # A file, which unlike a pipe never fills up and blocks a hook that logs.
        self._stderr: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._error: ConfigError | None = None

    async def ask(self, question: JsonObject, about: str) -> Any:
        async with self._turn:
            if self._error:
                raise self._error
            try:
                with anyio.fail_after(self._hook.timeout_ms / 1000):
                    line = await self._exchange(jsonio.encode(question) + b"\n")
            except TimeoutError:
                raise self._failure(
                    f"gave no answer for {about} within {self._hook.timeout_ms:,} ms. Answer and "
                    "flush each line as it comes, or raise the hook's timeout_ms."
                ) from None
            except ValueError:
                raise self._failure(f"printed a line of over {MAX_LINE_BYTES:,} bytes.") from None
            if not line:
                raise self._failure(
                    f"ended without answering for {about}. It must run until its input ends."
                )
            try:
                return jsonio.decode(line)
            except ValueError:
                shown = line[:200].decode(errors="replace").strip()
                raise self._failure(
                    f"printed {shown!r} for {about}, which is not JSON. {_ONE_LINE_EACH}"
                ) from None

    async def finish(self) -> None:
        if not (self._process and self._process.stdin and self._process.stdout):
            return
        self._process.stdin.close()
        with anyio.move_on_after(_EXIT_WAIT_S):
            if extra := await self._read_line(self._process.stdout):
                shown = extra[:200].decode(errors="replace").strip()
                raise self._failure(f"printed one line too many: {shown!r}. {_ONE_LINE_EACH}")

    async def stop(self) -> None:
        if self._process:
            # The whole group: `npx` and `npm run` leave the real program as a child.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
            with anyio.move_on_after(_EXIT_WAIT_S):
                await self._process.communicate()
        self._stderr.close()

    async def _exchange(self, question: bytes) -> bytes:
        process = self._process = self._process or await self._start()
        assert process.stdin and process.stdout
        if not process.stdin.is_closing():
            process.stdin.write(question)
        return await self._read_line(process.stdout)

    async def _read_line(self, output: asyncio.StreamReader) -> bytes:
        while (line := await output.readline()).isspace():
            pass
        return line

    async def _start(self) -> asyncio.subprocess.Process:
        hook = self._hook
        host = (hook.interpreter or sys.executable, str(_HOST), hook.python or "")
        try:
            return await asyncio.create_subprocess_exec(
                *(hook.command or host),
                cwd=hook.folder,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=self._stderr,
                limit=MAX_LINE_BYTES,
                start_new_session=True,
            )
        except OSError as error:
            raise self._failure(
                f"cannot start in {hook.folder}: {error.filename}: {error.strerror}. "
                "Check its name and that it is installed."
            ) from None

    def _failure(self, problem: str) -> ConfigError:
        size = os.fstat(self._stderr.fileno()).st_size
        tail = os.pread(self._stderr.fileno(), size, max(0, size - _STDERR_SHOWN_BYTES))
        said = tail.decode(errors="replace").strip()
        self._error = ConfigError(
            f"The hook `{self._hook}` {problem}" + (f" Its stderr ends:\n{said}" if said else "")
        )
        return self._error
