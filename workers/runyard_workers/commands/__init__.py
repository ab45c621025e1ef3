"""The `runyard` commands that need the worker package. They join the CLI through entry points."""
