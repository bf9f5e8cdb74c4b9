"""Sources: paths, HUD references and cua-bench ids in, traces out."""
