"""The sources, which do all I/O for the watches. `loops.py` polls each of them in its own thread."""
