"""What leaves the agent: conditions, the report, Events and the saved state. Each has its own thread."""
