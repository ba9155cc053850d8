"""The vocabulary and the settings. No I/O."""
