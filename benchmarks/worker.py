"""A contender in a process of its own, where no other's threads, libraries or crashes reach it."""

import gc
import logging
import os
import subprocess
import sys
from collections.abc import Callable
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar, cast

from attrs import frozen

from benchmarks import contenders
from benchmarks.contenders.base import Contender, UnsupportedError
from benchmarks.problem import Problem
from benchmarks.results import Failure, Timing
from benchmarks.timing import wait_for_idle_threads
from benchmarks.trial import Trial, WrongResultError

T = TypeVar("T")


@frozen
class Settings:
    threads: int | None = None  # None leaves each contender its own default
    isa: str | None = None  # caps ours alone


class Worker:
    """The parent's end. Each method returns only when the process has gone quiet again."""

    def __init__(self, name: str, settings: Settings) -> None:
        self.name = name
        self._settings = settings
        self.version = self._start()

    def prepare(self, problem: Problem) -> Timing | Failure:
        if self._process.poll() is not None:  # the last problem crashed it
            self.close()
            self._start()
        return self._call(_Server.prepare, problem)

    def take_turn(self, seconds: float) -> Timing | Failure:
        return self._call(_Server.take_turn, seconds)

    def close(self) -> None:
        self._connection.close()
        self._process.wait()

    def _start(self) -> str | Failure:
        environment = os.environ | contenders.environment(self.name)
        if self._settings.isa:
            environment["PRIMITIVES_MAX_ISA"] = self._settings.isa
        self._connection, theirs = Pipe()
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", f"import {__name__} as w; w.serve({theirs.fileno()})"],
                cwd=Path(__file__).parent.parent,
                env=environment,
                pass_fds=[theirs.fileno()],
            )
        return self._call(_Server.load, self.name, self._settings.threads)

    def _call(self, method: Callable[..., T], *arguments: object) -> T | Failure:
        try:
            self._connection.send((method, arguments))
            return cast(T | Failure, self._connection.recv())
        except (EOFError, ConnectionError):
            return Failure("crashed", f"its process ended with status {self._process.wait()}")


class _Server:
    """The child's end."""

    _contender: Contender
    _trial: Trial

    def load(self, name: str, threads: int | None) -> str:
        self._contender = contenders.load(name, threads)
        return self._contender.version

    def prepare(self, problem: Problem) -> Timing:
        vars(self).pop("_trial", None)  # the last problem's buffers go before the next come
        gc.collect(0)
        self._trial = Trial(self._contender, problem)
        return self._trial.best()

    def take_turn(self, seconds: float) -> Timing:
        return self._trial.take_turn(seconds)


def serve(descriptor: int) -> None:
    """Answer the parent's calls until it hangs up."""
    gc.disable()  # collections happen between problems instead
    server = _Server()
    with Connection(descriptor) as connection:
        while True:
            try:
                method, arguments = connection.recv()
            except EOFError:
                return
            try:
                reply = method(server, *arguments)
            except (UnsupportedError, ModuleNotFoundError) as error:
                reply = Failure("n/a", str(error))
            except WrongResultError as error:
                reply = Failure("wrong", str(error))
            except Exception as error:  # a result like any other: the run goes on
                logging.getLogger(__name__).exception("A contender failed")
                reply = Failure("error", f"{type(error).__name__}: {error}")
            wait_for_idle_threads()
            connection.send(reply)
