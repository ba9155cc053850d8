"""What to do with a node, as a pure function of the present state. Start at `decide`."""
