"""Checks that decide whether an attempt met its outcome."""
