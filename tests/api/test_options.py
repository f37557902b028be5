"""The command line, Python and the manual offer the same options, and `help()` explains each function."""

import ast
import inspect
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import typer

import repana
from repana import api
from repana.cli import main, reference
from repana.cli.commands import app
from repana.options import RunOptions, StudyOptions, dataclass_of, resolve

COMMANDS = typer.main.get_command(app).commands
DOCS = Path(__file__).parents[2] / "docs"
FUNCTIONS = [name for name in repana.__all__ if inspect.isfunction(getattr(repana, name))]


def flags(command):
    parameters = COMMANDS[command].params
    return {one.opts[0][2:].replace("-", "_") for one in parameters if one.param_type_name == "option"}


def keywords(function):
    return set(inspect.signature(function).parameters)


@pytest.mark.parametrize("command", COMMANDS)
def test_a_command_and_its_function_have_the_same_options(command):
    function = {"supertagger": api.train_supertagger, "figures": api.restyle}.get(command) or getattr(repana, command)
    arguments = {one.name for one in COMMANDS[command].params if one.param_type_name == "argument"}
    offered = (flags(command) | arguments) - {"json", "top", "text"}  # printing, and a corpus of one sentence
    if command == "norms":
        offered -= (keywords(repana.train_norms) - keywords(function)) | {"train"}
    assert offered == keywords(function) - {"blocks"}


@pytest.mark.parametrize("command", COMMANDS)
def test_the_manual_lists_exactly_a_commands_flags(command):
    section = (DOCS / "reference" / "commands.md").read_text().split(f"\n## {command}\n")[1].split("\n## ")[0]
    assert {name.replace("-", "_") for name in re.findall(r"`--([\w-]+)", section)} == flags(command)


def test_the_generated_files_are_current():
    for path, content in reference.generated_files().items():
        assert path.read_text(encoding="utf-8") == content, "Run: make reference"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_help_explains_every_argument_and_shows_a_valid_call(name):
    function = getattr(repana, name)
    signature, text = inspect.signature(function), inspect.getdoc(function)
    assert not any(one.kind is one.VAR_KEYWORD for one in signature.parameters.values())
    arguments = text.split("\nArgs:\n")[1].split("\n\nReturns:\n")[0]
    assert re.findall(r"^    \*?(\w+): ", arguments, re.MULTILINE) == list(signature.parameters)
    calls = [node for node in ast.walk(ast.parse(example(function))) if isinstance(node, ast.Call)]
    own_calls = [call for call in calls if ast.unparse(call.func).removeprefix("repana.") == name]
    assert own_calls and "\nReturns:\n" in text
    for call in own_calls:
        signature.bind(*call.args, **{keyword.arg: None for keyword in call.keywords})


def example(function):
    """Return the code of a docstring's example, which is a fenced block or a doctest."""
    text = textwrap.dedent(re.split(r"\nExamples?:\n", inspect.getdoc(function))[1])
    if fenced := re.search(r"```python\n(.*?)```", text, re.DOTALL):
        return fenced[1]
    return "\n".join(re.findall(r"^(?:>>>|\.\.\.) (.*)", text, re.MULTILINE))


@pytest.mark.parametrize(
    ("name", "result"),
    [
        ("analyze", "table"),
        ("capture", "states"),
        ("advise", "shape"),
        ("collocations", "top"),
        ("related", "table"),
    ],
)
def test_examples_run_on_toys(name, result, checkpoint, treebank, tmp_path, monkeypatch, undrawn):
    monkeypatch.chdir(tmp_path)
    code = example(getattr(repana, name)).replace("distilbert/distilgpt2", str(checkpoint))
    names = {"repana": repana}
    exec(code.replace("ud-ewt", str(treebank)), names)
    assert len(names[result])


def test_signatures_and_help_need_no_torch():
    script = "import inspect, sys, repana; print(inspect.signature(repana.train), repana.analyze.__doc__, *sys.modules)"
    words = subprocess.run([sys.executable, "-c", script], check=True, capture_output=True, text=True).stdout.split()
    assert "max_tokens:" in words and not {"torch", "typer", "pandas"} & set(words)


def test_the_main_commands_come_first_in_help(capsys):
    assert main(["--help"]) == 0
    first_panel = capsys.readouterr().out.split("Main commands")[1].split("╰")[0]
    assert re.findall(r"^│ (\w+)", first_panel, re.MULTILINE) == ["analyze", "compare", "norms"]


def test_only_the_typed_flags_reach_the_function(monkeypatch):
    calls = []
    monkeypatch.setattr(api, "analyze", lambda checkpoint, **options: calls.append(options))
    monkeypatch.setattr("repana.cli.terminal.show_run", lambda run: None)
    assert main(["analyze", "model", "--pool", "cls", "--seed", "0", "--thin"]) == 0
    assert calls == [{"pool": "cls", "seed": 0, "thin": True}]


def test_values_are_normalised():
    given = {"words": iter(["is", " are", "is"]), "kmeans": "auto", "test_on": Path("a"), "types": np.int64(5)}
    values = resolve(given | {"seed": None}, RunOptions)
    assert [values[name] for name in (*given, "seed", "only")] == [("is", "are"), None, "a", 5, 0, None]
    assert type(values["types"]) is int and resolve(values, RunOptions) == values
    assert dataclass_of(StudyOptions)(label="a,b").label == ("a", "b")


@pytest.mark.parametrize(
    ("name", "value", "in_python", "on_command_line"),
    [
        ("store_dtype", "int8", "store_dtype='int8': not a choice", "--store-dtype int8: not a choice"),
        ("max_length", 2, "max_length=2: out of range", "--max-length 2: out of range"),
    ],
)
def test_an_error_names_the_option_as_the_user_wrote_it(name, value, in_python, on_command_line, capsys):
    with pytest.raises(repana.RepanaError, match=in_python):
        repana.capture("model", ["text"], **{name: value})
    assert main(["capture", "model", f"--{name.replace('_', '-')}", str(value)]) == 1
    assert on_command_line in capsys.readouterr().err


@pytest.mark.parametrize("name", [name for name in FUNCTIONS if hasattr(api, name)])
def test_a_misspelt_keyword_is_never_ignored(name, checkpoint, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    parameters = inspect.signature(getattr(repana, name)).parameters.values()
    required = ["images" for one in parameters if one.default is one.empty]
    models = [f"a={checkpoint}", f"b={checkpoint}"] if name in ("compare", "norms") else required
    with pytest.raises(TypeError, match="max_tokns"):
        getattr(repana, name)(*models, max_tokns=5)
