"""A trace as files for the analyst, with a summary, a first message and leads."""
