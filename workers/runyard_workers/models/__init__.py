"""Model adapters: one for each wire format, behind one interface."""
