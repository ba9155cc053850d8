"""Tools for working on gpugate. They are not part of the distribution."""
