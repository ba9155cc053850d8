"""Each module has `files()`, which maps a path in the repository to its right content."""
