"""Audit AI agent traces with a sandboxed model, and gate releases on the verdicts."""
