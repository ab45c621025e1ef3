"""A run's files: the workspace on disk, and its scratch in the store."""
