"""The per-user disk cache. It only saves time, so whatever goes wrong with it is a miss."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from pathlib import Path

# `Path.home` raises RuntimeError for a user who has no home directory.
_UNUSABLE = (OSError, RuntimeError)
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def cache_directory() -> Path:
    if chosen := os.environ.get("TILEC_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "tilec"


def read_entry(name: str) -> bytes | None:
    """What `write_entry` stored, or None if that is missing, damaged or another user's."""
    try:
        with (cache_directory() / name).open("rb") as file:
            if hasattr(os, "geteuid") and os.fstat(file.fileno()).st_uid != os.geteuid():
                return None
            checksum, data = file.read(_CHECKSUM_BYTES), file.read()
    except _UNUSABLE:
        return None
    return data if checksum == _checksum(name, data) else None


def write_entry(name: str, data: bytes) -> None:
    """Store `data` if the cache can be written. Readers see all of it or none."""
    with suppress(*_UNUSABLE):
        directory = cache_directory()
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        draft = directory / f".{name}.{os.urandom(8).hex()}"
        try:
            draft.touch(mode=0o600, exist_ok=False)
            draft.write_bytes(_checksum(name, data) + data)
            draft.replace(directory / name)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(name: str, data: bytes) -> bytes:
    return hashlib.sha256(name.encode() + b"\0" + data).digest()
