"""The three wire formats. Each module reads its requests and writes its streams."""
