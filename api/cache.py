"""The user's cache of tools and builds, safe against two runs at once and against a killed one."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterable
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from amaranet.errors import ToolError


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
            with FileLock(f"{folder}.lock"):
                if not complete.exists():
                    shutil.rmtree(folder, ignore_errors=True)
                    folder.mkdir(exist_ok=True)
                    fill(folder)
                    complete.touch()
        except OSError as error:
            raise ToolError(f"cannot build {folder}: {error}; AMARANET_CACHE names another place") from None
    return folder
