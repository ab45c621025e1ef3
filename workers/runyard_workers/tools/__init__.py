"""What a model can call, and how its calls are run."""
