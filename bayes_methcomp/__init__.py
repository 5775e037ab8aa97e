"""Method comparison studies: bias, precision and agreement by empirical and full Bayes."""

import lazy_loader

from bayes_methcomp import fingerprint as fingerprint  # Taken now, before any upgrade.

__version__ = "0.1.0"

# The stub file lists the public names. Each is imported on first use, so nobody waits for what they skip.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
