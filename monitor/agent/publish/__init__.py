"""The agent's writers: of the conditions, the report, Events and the state file. Each has its own thread."""
