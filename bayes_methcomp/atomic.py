"""Writing a file so that it is either whole or untouched."""

import io
import os
import stat
from collections.abc import Buffer
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4

from bayes_methcomp.exceptions import DataError

type PathLike = str | os.PathLike[str]


def require_writable(path: PathLike) -> Path:
    """Refuse a path that cannot become a file, before any work is spent on it."""
    target = Path(path)
    if target.is_dir():
        raise DataError(f"{target} is a folder. Give the name of a file.")
    if not target.parent.is_dir():
        raise DataError(f"The folder {target.parent} does not exist. Create it, or choose another place.")
    return target


def write_whole(path: PathLike, *parts: Buffer) -> None:
    """Replace a file once its successor is on disk, keeping its permissions and any links to it."""
    target = Path(os.path.realpath(require_writable(path)))
    temporary = target.with_name(f".{uuid4().hex}")
    try:
        old = target.stat() if target.exists() else None
        if old and not stat.S_ISREG(old.st_mode):  # A device or a pipe must stay one.
            with open(target, "wb") as file:
                file.writelines(parts)
            return
        # Private from the start, in case the old file is.
        with open(
            temporary, "xb", opener=lambda name, flags: os.open(name, flags, 0o600 if old else 0o666)
        ) as file:
            file.writelines(parts)
            file.flush()
            os.fsync(file.fileno())
        if old:
            with suppress(AttributeError, OSError):  # Not every user or system may set owners.
                os.chown(temporary, -1, old.st_gid)
                os.chown(temporary, old.st_uid, -1)
            temporary.chmod(stat.S_IMODE(old.st_mode))
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_figure(path: PathLike, figure: Any) -> None:
    """Write a figure at print resolution, in the format of the path's ending."""
    figure.savefig(buffer := io.BytesIO(), format=Path(path).suffix[1:].lower(), dpi=300)
    write_whole(path, buffer.getbuffer())
