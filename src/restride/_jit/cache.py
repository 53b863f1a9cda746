"""Compiled code on disk. A cache that is damaged or cannot be used costs only compile time."""

import hashlib
import os
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

MAX_BYTES = 256 << 20
_CHECKSUM_BYTES = 32


def directory() -> Path | None:
    """The cache's folder, or None if it is turned off."""
    if (chosen := os.environ.get("RESTRIDE_CACHE_DIR")) is not None:
        return Path(os.path.expanduser(chosen)).absolute() if chosen else None
    if sys.platform == "win32":
        base = os.environ.get("LOCALAPPDATA") or "~/AppData/Local"
    elif sys.platform == "darwin":
        base = "~/Library/Caches"
    else:
        base = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    folder = Path(os.path.expanduser(base), "restride")
    # It stays relative for a user who has no home folder.
    return folder if folder.is_absolute() else None


def read(key: str) -> bytes | None:
    with suppress(KeyError, OSError):
        if folder := directory():
            entry: bytes = _open(folder)[key]
            code = entry[_CHECKSUM_BYTES:]
            # The driver trusts what it loads, so a truncated entry could crash it.
            if entry[:_CHECKSUM_BYTES] == _checksum(key, code):
                return code
    return None


def write(key: str, code: bytes) -> None:
    with suppress(OSError):
        if folder := directory():
            _open(folder)[key] = _checksum(key, code) + code


def _checksum(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()


@lru_cache(maxsize=1)
def _open(folder: Path) -> Any:
    from cuda.core.utils import FileStreamProgramCache

    # A folder of our own, as old files in it get deleted.
    return FileStreamProgramCache(folder / "restride-kernels", max_size_bytes=MAX_BYTES)
