"""The checks that run as init containers."""
