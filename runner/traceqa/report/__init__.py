"""A gated run in forms that travel: JUnit, Markdown, HTML and CSV."""
