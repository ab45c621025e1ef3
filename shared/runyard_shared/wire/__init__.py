"""The models that travel between processes. No I/O happens here."""
