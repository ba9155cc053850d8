"""The `gpugate` command. `main.py` is its root, and each module in `commands/` is one subcommand."""
