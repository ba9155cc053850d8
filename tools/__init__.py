"""Tools for working on gpugate; not part of the distribution."""
