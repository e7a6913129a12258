"""Output files: refused before any work is done, and written whole or not at all."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import BinaryIO

from tilec_runtime.errors import TileError


def check_outputs(paths: Iterable[str], inputs: Sequence[str]) -> None:
    taken = set()
    for path in paths:
        with _writing(path):
            problem = _problem(path, inputs)
        if os.path.realpath(path) in taken:
            problem = "it is named for two outputs"
        if problem:
            raise TileError(f"cannot write {path}: {problem}")
        taken.add(os.path.realpath(path))


def write_outputs(outputs: Sequence[tuple[str, Callable[[BinaryIO], object]]]) -> None:
    """Writes drafts beside the files, and renames them only once all are complete."""
    with ExitStack() as cleanup:
        drafts = []
        for path, write in outputs:
            with _writing(path):
                destination = Path(path)
                if not _is_stream(destination):
                    final = destination.resolve()
                    destination = final.with_name(f".tilec-{os.urandom(8).hex()}")
                    cleanup.callback(destination.unlink, missing_ok=True)
                    drafts.append((path, destination, final))
                with destination.open("wb") as file:
                    write(file)
        for path, draft, final in drafts:
            with _writing(path):
                if final.exists():
                    shutil.copymode(final, draft)
                draft.replace(final)


def _problem(path: str, inputs: Sequence[str]) -> str | None:
    file, folder = Path(path), Path(os.path.realpath(path)).parent
    if file.is_dir() or path.endswith(os.sep):
        return "it is a directory; name a file"
    if file.exists():
        if any(os.path.exists(source) and file.samefile(source) for source in inputs):
            return "it is an input; choose another name"
        if not os.access(file, os.W_OK):
            return "it is read-only"
    elif file.is_symlink() and Path(os.path.realpath(path)).is_symlink():
        return "it is a loop of links"
    if _is_stream(file):
        return None
    if not folder.is_dir():
        return f"there is no directory {folder}"
    return None if os.access(folder, os.W_OK | os.X_OK) else f"{folder} is read-only"


def _is_stream(file: Path) -> bool:
    """A device or a pipe, which must be written in place."""
    return file.exists() and not file.is_file()


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        raise TileError(f"cannot write {path}: {error.strerror or error}") from None
