"""Importing PyTensor where it has nowhere to write."""

import atexit
import os
import shutil
import sys
import tempfile
from importlib import import_module

_NEEDS_FOLDER = "pytensor.link.numba.cache"


def load_pytensor() -> None:
    """PyTensor refuses to load without a folder for its cache, so lend it one if its own is unusable."""
    was_loaded = "pytensor" in sys.modules
    try:
        import_module(_NEEDS_FOLDER)
    except (OSError, ValueError):
        if was_loaded:
            raise
        for name in [name for name in sys.modules if name.partition(".")[0] == "pytensor"]:
            del sys.modules[name]
        folder, flags = tempfile.mkdtemp(), os.environ.get("PYTENSOR_FLAGS", "")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
        os.environ["PYTENSOR_FLAGS"] = f"{flags},base_compiledir={folder},compiledir={folder}"
        try:
            import_module(_NEEDS_FOLDER)
        finally:
            os.environ["PYTENSOR_FLAGS"] = flags
