"""Which source this process is running, so that no compiled code is kept under another's name."""

import hashlib
import os

_HERE = os.path.dirname(__file__)
_COMPILED_FOLDERS = ("model", os.path.join("estimators", "bayes"))


def source_digest() -> str:
    """A digest of the source behind the compiled models, as it is on disk now."""
    digest = hashlib.sha256()
    for top in _COMPILED_FOLDERS:
        for folder, _, names in sorted(os.walk(os.path.join(_HERE, top))):
            for name in sorted(name for name in names if name.endswith(".py")):
                with open(os.path.join(folder, name), "rb") as file:
                    digest.update(file.read())
    return digest.hexdigest()


AT_IMPORT = source_digest()


def source_is_unchanged() -> bool:
    """Modules load on first use, so after an upgrade this process may run a mixture of two releases."""
    return source_digest() == AT_IMPORT
