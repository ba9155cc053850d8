"""The kernel log: its formats, and what its lines say about GPUs and adapters."""
