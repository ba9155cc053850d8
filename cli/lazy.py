"""A command group that imports a subcommand only when it is called, so that the checks start fast."""

import importlib
import pkgutil
from typing import Any

import click

from gpugate.util.text import did_you_mean


class LazyGroup(click.Group):
    """A group whose subcommands are the `command` of each module in `package`."""

    def __init__(self, *args: Any, package: str, **options: Any) -> None:
        super().__init__(*args, **options)
        self._package = package

    def list_commands(self, ctx: click.Context) -> list[str]:
        modules = pkgutil.iter_modules(importlib.import_module(self._package).__path__)
        return sorted(module.name.replace("_", "-") for module in modules)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        module = importlib.import_module(f"{self._package}.{cmd_name.replace('-', '_')}")
        command: click.Command = module.command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Suggests near matches. Click's own suggestions know only the commands that are imported."""
        name, known = args[0], self.list_commands(ctx)
        if name not in known and not ctx.resilient_parsing and (hint := did_you_mean(name, known)):
            ctx.fail(f"No such command {name!r}.{hint}")
        return super().resolve_command(ctx, args)
