"""Each figure is a ratio within one run, or a size. docs/performance.md has the method."""
