"""The subcommands. Each module defines a click `command`, and the module's name is the subcommand's."""
