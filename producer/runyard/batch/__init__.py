"""One run for each row of a file, through the public client."""
