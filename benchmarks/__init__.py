"""Each figure is a ratio within one run, a size or a cost. docs/performance.md has the method."""
