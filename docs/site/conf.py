"""Sphinx's settings. make_site.py copies this beside the pages."""

project = "ServeLab"
html_title = "ServeLab"
extensions = ["myst_parser"]
myst_enable_extensions = ["deflist", "html_image"]
myst_heading_anchors = 3
html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["wide.css"]
html_show_copyright = False
html_show_sourcelink = False
html_copy_source = False
smartquotes = False  # It would turn a flag's two hyphens into a dash.
suppress_warnings = ["misc.highlighting_failure"]  # Pygments does not know all of C++20.
