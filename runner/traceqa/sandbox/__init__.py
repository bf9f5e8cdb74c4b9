"""The container in which an analyst runs commands: its image, its lifetime, its stream and its self-check."""
