"""Shared code of the commands that ask the controller for something, such as `release` and `hold`."""
