"""Redis as the store. Each operation is a pure function; an executor runs it."""
