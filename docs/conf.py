"""Sphinx settings."""

project = "bayes_methcomp"
author = "The bayes_methcomp developers"
copyright = f"2027, {author}"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build", "tables"]
html_theme = "furo"
myst_heading_anchors = 3
autodoc_typehints = "none"
napoleon_use_ivar = True
autodoc_class_signature = "separated"
autodoc_default_options = {"exclude-members": "__init__, __new__"}
