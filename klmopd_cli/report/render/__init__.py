"""A report as terminal text, Markdown, LaTeX or a page."""
