"""A process that runs one task on item after item. It leads a process group, which ends when its parent does."""

import logging
import os
import pickle
import signal
import sys
import threading
import traceback
import warnings
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from amaranet.errors import AmaranetError, AmaranetWarning, ToolError
from amaranet.jobs.task import Task

_IDLE_SECONDS = 120
"""A cluster's worker is not told when its client is killed."""


@dataclass(frozen=True)
class Outcome:
    value: Any
    warnings: tuple[str, ...]


def attempt(task: Task, item: Any) -> Outcome:
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", AmaranetWarning)
        value = task(item)
    return Outcome(value, tuple(str(each.message) for each in caught if each.category is AmaranetWarning))


def serve(descriptor: int, log_level: int) -> None:
    threading.Thread(target=_end_with_parent, daemon=True).start()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("amaranet").setLevel(log_level)
    connection = Connection(descriptor)
    try:
        task = pickle.loads(connection.recv_bytes())
        while connection.poll(_IDLE_SECONDS):
            connection.send(_answer(task, connection.recv()))
    except (EOFError, ConnectionError):
        _end()


def _answer(task: Task, item: Any) -> Outcome | AmaranetError:
    try:
        return attempt(task, item)
    except AmaranetError as error:
        return error
    except Exception:
        return ToolError(f"a worker failed:\n{traceback.format_exc()}")


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    _end()


def _end() -> None:
    """With any compiler or simulator that it has started."""
    os.killpg(os.getpid(), signal.SIGKILL)
