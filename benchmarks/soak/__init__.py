"""A long run of random faults and failures; see docs/performance.md."""
