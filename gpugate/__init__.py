"""What all of gpugate's programs share."""

__version__ = "0.3.0"
