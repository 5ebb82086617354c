"""Sphinx settings for the manual. `./run docs` builds it."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).with_name("_extensions")))

project = "Loopwright"
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon", "reference"]
html_theme = "furo"
html_title = "Loopwright"
html_show_copyright = False
myst_heading_anchors = 3
default_role = "literal"
autodoc_default_options = {"members": True, "inherited-members": "Exception,dict,int,tuple"}
autodoc_typehints = "none"
# Several attributes may share one entry, which only this style prints correctly.
napoleon_custom_sections = [("Attributes", "params_style")]
napoleon_use_param = False
