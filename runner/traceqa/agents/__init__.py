"""What a QA agent is, and the built-in ones."""
