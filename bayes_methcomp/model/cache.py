"""Numba's disk cache, made safe: whatever goes wrong with it, the code is compiled afresh."""

import pickle
import zlib
from contextlib import suppress
from typing import Any

from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

from bayes_methcomp import fingerprint


class _CheckedFiles(IndexDataCacheFile):
    """zlib's checksum keeps damaged machine code from being run."""

    def _save_data(self, name: str, data: Any) -> None:
        super()._save_data(name, zlib.compress(self._dump(data), 1))

    def _load_data(self, name: str) -> Any:
        return pickle.loads(zlib.decompress(super()._load_data(name)))


class _Cache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self._cache_file = _CheckedFiles(self._cache_path, self._impl.filename_base, fingerprint.AT_IMPORT)

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context) if fingerprint.source_is_unchanged() else None
        except Exception:  # Unpickling a damaged file can raise anything.
            self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if fingerprint.source_is_unchanged():
            with suppress(Exception):
                super().save_overload(signature, compiled)

    def flush(self) -> None:
        with suppress(OSError):
            super().flush()


def cached[Compiled](compiled: Compiled) -> Compiled:
    """Give a Numba function this cache, if any folder for one can be written."""
    try:
        cache = _Cache(compiled.__wrapped__)  # type: ignore[attr-defined]
    except RuntimeError:
        cache = NullCache()
    compiled._cache = cache  # type: ignore[attr-defined]
    return compiled
