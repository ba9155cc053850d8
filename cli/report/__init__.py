"""What `gpugate report` does: it fetches a node's evidence, removes tenants' data, and writes a summary."""
