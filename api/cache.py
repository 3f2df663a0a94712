"""The user's cache of tools and builds, safe against two runs at once and against a killed one."""

import hashlib
import logging
import os
import shutil
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from amaranet.errors import ToolError

_PATIENCE_SECONDS = 2

_log = logging.getLogger(__name__)


def cache_root() -> Path:
    return Path(os.environ.get("AMARANET_CACHE") or user_cache_path("amaranet")).absolute()


def cached_folder(name: str, inputs: Iterable[str | bytes], fill: Callable[[Path], None]) -> Path:
    """A folder named by the hash of `inputs`. Unless it is complete, it is emptied and given to `fill`."""
    digest = hashlib.sha256()
    for each in inputs:
        digest.update(hashlib.sha256(each.encode() if isinstance(each, str) else each).digest())
    folder = cache_root() / f"{name}-{digest.hexdigest()[:16]}"
    complete = folder / ".complete"
    if not complete.exists():
        try:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with _locked(folder):
                if not complete.exists():
                    _fill_afresh(folder, fill)
                    complete.touch()
        except OSError as error:
            raise ToolError(f"cannot build {folder}: {error}; AMARANET_CACHE names another place") from None
    return folder


def _locked(folder: Path) -> AbstractContextManager[object]:
    lock = FileLock(f"{folder}.lock")
    try:
        return lock.acquire(_PATIENCE_SECONDS)
    except Timeout:
        _log.info("Waiting for another process, which is making %s", folder)
        return lock.acquire()


def _fill_afresh(folder: Path, fill: Callable[[Path], None]) -> None:
    """One that fails stays, with its log."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(exist_ok=True)
    try:
        fill(folder)
    except KeyboardInterrupt:
        shutil.rmtree(folder, ignore_errors=True)
        raise
