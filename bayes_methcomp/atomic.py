"""Writing a file so that it is either whole or untouched."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

from bayes_methcomp.errors import DataError

type PathLike = str | os.PathLike[str]


def require_writable(path: PathLike) -> Path:
    """Refuse a path that cannot become a file, before any work is spent on it."""
    target = Path(path)
    if target.is_dir():
        raise DataError(f"{target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise DataError(f"The folder {target.parent} does not exist. Create it, or choose another place.")
    return target


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path that takes the place of `path` once the block succeeds."""
    target = require_writable(path)
    temporary = target.with_name(f".{uuid4().hex}{target.suffix}")
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
