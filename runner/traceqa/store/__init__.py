"""The store: one folder with a SQLite file, the prepared workspaces, and each analysis's own trace."""
