"""What the manual names exists, and what a release has named stays in it."""

import re
import shlex
import textwrap
from functools import reduce

import click
import pytest
import yaml
from click.testing import CliRunner

from cli.main import main
from gpugate.api import maintenance, names, request
from gpugate.config.loading import parse_settings
from gpugate.config.root import Settings
from sandbox.paths import PROJECT
from sandbox.scenes import all_scenes
from sandbox.shell import run
from tests.releases import FIRST_RELEASE, require_release

MANUAL = sorted(PROJECT.glob("docs/**/*.md"))
PAGES = {str(path.relative_to(PROJECT)): path.read_text() for path in (*MANUAL, *PROJECT.glob("*.md"))}
DEFAULTS = Settings().model_dump(mode="json")
FOREIGN = {"dcgm.enabled"}  # the GPU Operator's


def in_pages(pattern, flags=0):
    found = [(name, each) for name, text in PAGES.items() for each in re.findall(pattern, text, flags)]
    assert found
    return found


def anchors(path):
    prose = re.sub(r"```.*?```", "", path.read_text(), flags=re.DOTALL)
    titles = re.findall(r"^#+ (.*)$", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in titles}


def test_every_link_leads_somewhere():
    broken = []
    for page, (file, anchor) in in_pages(r"\]\((?!http)([^)#]*)#?([^)]*)\)"):
        target = (PROJECT / page).parent / file if file else PROJECT / page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append((page, file, anchor))
    assert broken == []


def test_the_readme_leads_to_every_page():
    assert [name for name in PAGES if name != "README.md" and f"({name})" not in PAGES["README.md"]] == []


def unknown_in(words):
    command = main
    while isinstance(command, click.Group) and words and re.fullmatch(r"[a-z-]+", words[0]):
        if (command := command.get_command(click.Context(command), words[0])) is None:
            return words[:1]
        words = words[1:]
    known = {"--help", *(flag for each in command.params for flag in each.opts)}
    return [each for each in words if re.match(r"--?[a-z]", each) and each.partition("=")[0] not in known]


def test_every_command_and_flag_exists():
    inline, lines = r"`gpugate ([^`]+)`", r"^(?:\$ )?(?:[^`\n]+\| )?gpugate ([^`\n]+)$"
    blocks = in_pages(r"```(sh|console)\n(.*?)```", re.DOTALL)
    commands = in_pages(inline) + [
        (page, line)
        for page, (kind, block) in blocks
        for line in re.findall(
            lines if kind == "sh" else lines.replace("(?:\\$ )?", r"\$ "),
            textwrap.dedent(block),
            re.MULTILINE,
        )
    ]
    assert unknown_in(["hold", "--untill"]) + unknown_in(["sandbox", "upp"]) == ["--untill", "upp"]
    assert [each for each in commands if unknown_in(shlex.split(each[1], comments=True))] == []


def test_every_make_target_and_scene_exists():
    targets = re.search(r"\.PHONY:(.*)", (PROJECT / "Makefile").read_text())[1].split()
    assert {each for _, each in in_pages(r"(?:`|^|\$ )make (\w+)", re.MULTILINE)} <= set(targets)
    assert {each for _, each in in_pages(r"SCENE=([\w-]+)")} <= {"all", *(s.name for s in all_scenes())}


def test_every_example_of_values_is_valid():
    blocks = [block for _, block in in_pages(r"```yaml\n(.*?)```", re.DOTALL)]
    values = [
        each for each in blocks if isinstance(top := yaml.safe_load(each), dict) and top.keys() & DEFAULTS
    ]
    assert len(values) > 8
    assert [each for each in values if parse_settings(each, source=each) == Settings()] == []


@pytest.mark.parametrize(
    ("kind", "model"), [(maintenance.KIND, maintenance.MaintenanceSpec), (request.KIND, request.RequestSpec)]
)
def test_each_kind_for_operators_has_a_valid_example_and_all_of_its_fields_explained(kind, model):
    page = PAGES["docs/reference/kinds.md"]
    examples = map(yaml.safe_load, re.findall(r"```yaml\n(.*?)```", page, re.DOTALL))
    (example,) = (example for example in examples if example["kind"] == kind)
    fields = {field.alias for field in model.model_fields.values()}
    model.model_validate(example["spec"])
    assert example["apiVersion"] == names.API_VERSION
    assert example["spec"].keys() <= fields
    assert {field for field in fields if f"`{field}`" not in page} == set()


def test_every_value_that_is_named_exists():
    def exists(name):
        *groups, last = name.split(".")
        return last in (reduce(lambda at, key: (at or {}).get(key), groups, DEFAULTS) or {})

    named = in_pages(rf"`((?:{'|'.join(DEFAULTS)})(?:\.\w+)+)[`:=]")
    unknown = {name for _, name in named if not exists(name) and not name.endswith((".py", ".json"))}
    assert unknown - FOREIGN == set()


@pytest.mark.parametrize("site", ["first-week", "training", "inference"])
def test_each_sites_values_are_valid_and_are_quoted_truly(site, monkeypatch):
    monkeypatch.chdir(PROJECT)
    result = CliRunner().invoke(main, ["validate", "--values", f"examples/values/{site}.yaml"])
    assert result.exit_code == 0
    quoted = re.findall(rf"^examples/values/{site}.yaml is .*\n", "".join(PAGES.values()), re.MULTILINE)
    assert set(quoted) <= {result.output}


def test_every_released_label_annotation_metric_and_alert_is_still_named():
    pattern = r"gpugate\.io/[a-z-]+|gpugate_[a-z_]+[a-z]|Gpugate[A-Z][A-Za-z]+"
    require_release(FIRST_RELEASE)
    released = run("git", "-C", PROJECT, "grep", "-ohE", pattern, FIRST_RELEASE, "--", "docs").split()
    assert len(set(released)) > 70
    assert set(released) - set(re.findall(pattern, "".join(map(type(PROJECT).read_text, MANUAL)))) == set()
