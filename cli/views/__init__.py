"""Holds what several commands share in order to read the fleet and to describe it on a terminal."""
