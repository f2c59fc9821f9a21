"""One encoder for each format that is a single file, and what only they use."""
