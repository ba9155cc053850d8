"""What all of gpugate's programs share."""

__version__ = "0.1.0"
