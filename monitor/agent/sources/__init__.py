"""A source does the I/O for its watches, in a thread of its own."""
