"""`gpugate doctor`: proves that an installation works."""
