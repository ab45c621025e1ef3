"""Gates, which can deny what a run is about to do, and observers, which can only watch."""
