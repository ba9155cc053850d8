"""The generators behind `make generate`.

Each module has a function `files()`, which returns the content of each file by its path in the repository.
"""
