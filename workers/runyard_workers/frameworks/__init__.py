"""Runs that other frameworks execute."""
