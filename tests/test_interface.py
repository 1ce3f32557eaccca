"""What is released stays. Names may be added here, and never removed."""

import inspect
import json
import subprocess
import sys

import click
import pytest

import reshape_store as rs
from reshape_store.cli import commands
from tests.support import CORPUS, ROOT, run

CHOOSING = "layout select exclude"
HEADERLESS = "dtype columns nodes one_based weighted"
STAGING = "scratch convert select require this_node"

FUNCTIONS = {
    "analyze": f"source more {CHOOSING} format {HEADERLESS} memory progress",
    "bench": "fs local source select rows with_julia plot progress",
    "combine": f"sources destination concat {CHOOSING} format {HEADERLESS} fill transpose compress overwrite "
    "skip_unreadable part memory progress client",
    "convert": f"source destination {CHOOSING} format {HEADERLESS} fill transpose compress overwrite resume "
    "append skip_unreadable memory stage scratch progress client",
    "export": "store file select overwrite memory progress",
    "load": f"source {CHOOSING} format {HEADERLESS} transpose fill",
    "open": "store",
    "partition": "variable parts",
    "save": "variables destination layout fill compress overwrite",
    "stage": f"paths {STAGING} keep",
    "cf_rows": "group name",
    "to_python": "value",
    "verify": "store source partial with_julia progress",
    "writer": "destination append layout fill compress overwrite",
}
CLASSES = ["Categorical", "Column", "Dense", "Keyed", "LazyArray", "Node", "Nullable", "Padded", "Ragged"]
CLASSES += ["EnumValue", "Record", "Reference", "Shaped", "Sparse", "Struct", "Table", "Text", "Union"]
CLASSES += ["Writer"]
FLAGS = {
    "analyze": f"{CHOOSING} from {HEADERLESS} memory check json",
    "bench": "fs local source select rows with_julia plot json",
    "combine": f"concat {CHOOSING} from {HEADERLESS} fill transpose compress memory overwrite part scheduler "
    "skip_unreadable json",
    "convert": f"{CHOOSING} from {HEADERLESS} fill transpose compress memory stage scratch overwrite resume "
    "append each part scheduler skip_unreadable json",
    "export": "select memory overwrite json",
    "info": "json",
    "julia-path": "",
    "prologue": "",
    "release": "scratch all keep this_node",
    "run": f"{STAGING} keep",
    "show": "rows",
    "stage": f"{STAGING} format",
    "staged": "scratch json",
    "verify": "source partial with_julia json",
}
CONTENTS = "store source bytes files variables described skipped"
REFERENCE = (ROOT / "docs" / "reference.md").read_text()


def test_functions_and_their_arguments():
    assert set(rs.__all__) == {"Error", "to_arrow", "to_dask", "to_duckdb", "to_pandas", *FUNCTIONS, *CLASSES}
    assert all(f"rs.{name}" in REFERENCE for name in rs.__all__)
    for name, arguments in FUNCTIONS.items():
        assert set(inspect.signature(getattr(rs, name)).parameters) == set(arguments.split()), name


def test_commands_and_their_flags():
    context = click.Context(commands)
    found = {name: commands.get_command(context, name) for name in commands.list_commands(context)}
    shown = {name: each for name, each in found.items() if not each.hidden}
    assert shown.keys() == FLAGS.keys()
    for name, command in shown.items():
        flags = {
            each.opts[0] for each in command.params if isinstance(each, click.Option) and not each.hidden
        }
        verbose = [] if name in ("julia-path", "prologue") else ["verbose"]
        assert flags == {f"--{each.replace('_', '-')}" for each in FLAGS[name].split() + verbose}, name
        assert all(f"`{each}" in REFERENCE for each in (name, *flags))


def test_json_keys(tmp_path):
    def keys(value, names):
        assert value.keys() == set(names.split())
        return value

    def printed(*arguments):
        return json.loads(run(*arguments, check=True).stdout)

    source, store = CORPUS / "ragged.jld2", tmp_path / "out.zarr"
    done = printed("convert", source, store, "--json")
    keys(done, f"{CONTENTS} format seconds source_bytes bytes_read warnings staging")
    keys(done["variables"][0], "path layout type rows shape bytes")
    keys(done["staging"], "staged network reason")
    keys(printed("info", store, "--json"), f"{CONTENTS} version source_changed options")
    keys(rs.verify(store, source), "store source bytes files select exclude skipped described left_out")
    (report,) = keys(rs.analyze(source), "sources folders")["sources"]
    keys(report, "path format bytes bytes_read filesystem network findings plan")
    numbers = "objects payload_bytes overhead_bytes reads lengths rows type estimated"
    keys(report["findings"][0], f"code level path why command next_time {numbers}")
    (variable,) = keys(report["plan"], "bytes files memory estimated variables")["variables"]
    keys(variable, "path layout type rows shape bytes files memory padding_bytes estimated")


@pytest.mark.parametrize("name", ["to_arrow", "to_pandas", "to_dask", "to_duckdb"])
def test_a_missing_extra_fails_only_when_it_is_used(name):
    blocked = "import sys; sys.modules.update(pyarrow=None, pandas=None, dask=None)"
    script = f"{blocked}; from reshape_store import *; print('imported'); {name}(1)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, "run `pip install " in done.stderr) == ("imported\n", True)
