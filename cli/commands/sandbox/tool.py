"""`gpugate sandbox tool` runs a program that the sandbox has downloaded."""

import os

import click

from cli.sandboxing import require_sandbox
from sandbox.paths import run_dir
from sandbox.programs import tool


@click.command("tool", context_settings={"ignore_unknown_options": True, "allow_interspersed_args": False})
@click.argument("name", type=click.Choice(["helm", "kubectl"]))
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(name: str, arguments: tuple[str, ...]) -> None:
    """Run the sandbox's own helm or kubectl against the sandbox.

    \b
    Example:
      gpugate sandbox tool kubectl get gpunodes
    """
    if name == "kubectl":  # with no kubeconfig it would call whatever listens on localhost:8080
        require_sandbox()
    variables = {"KUBECONFIG": str(run_dir() / "kubeconfig"), "KUBECACHEDIR": str(run_dir() / "kubectl")}
    os.execve(tool(name), [name, *arguments], {**os.environ, **variables})
