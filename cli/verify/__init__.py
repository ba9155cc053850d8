"""What `gpugate verify` does after it has requested its tests: it follows them, and reports them."""
