"""Speed and memory, each beside its floor; see docs/performance.md."""
