"""``python -m bayes_methcomp``."""

from bayes_methcomp.cli import main

raise SystemExit(main())
