"""What `--help` shows a newcomer."""

import shlex

import click
import pytest
from click.testing import CliRunner

from cli.main import main

OPERATORS_COMMANDS = [
    *("ack", "demo", "doctor", "hold", "inject", "pause", "release", "report", "resume", "retire"),
    *("selftest", "verify", "explain dcgm", "explain dcgm-health", "explain kernel-log", "explain nccl"),
    *("explain rdma", "sandbox up", "sandbox inject", "sandbox clear", "sandbox reboot"),
]


def help_of(name):
    return CliRunner().invoke(main, [*name.split(), "--help"], terminal_width=80).output


@pytest.mark.parametrize("name", OPERATORS_COMMANDS)
def test_an_operators_command_shows_examples_whose_flags_exist(name):
    command = main
    for word in name.split():
        command = command.get_command(click.Context(command), word)
    flags = {flag for parameter in command.params for flag in parameter.opts}

    examples = help_of(name).partition("  Example")[2].partition("\n\n")[0].splitlines()[1:]

    assert examples
    for example in examples:
        _, found, arguments = example.partition(f"gpugate {name}")
        assert found
        assert {word for word in shlex.split(arguments) if word.startswith("-")} <= {*flags, "-"}


@pytest.mark.parametrize("name", OPERATORS_COMMANDS)
def test_the_list_of_commands_shows_a_whole_sentence(name):
    group, _, command = name.rpartition(" ")

    listed = help_of(group).partition("Commands:\n")[2].splitlines()

    [line] = [line for line in listed if line.split()[0] == command]
    assert not line.endswith("...")
