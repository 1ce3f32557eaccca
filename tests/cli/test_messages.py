"""What the command line and Python each tell their reader."""

import logging

import pytest
from click.testing import CliRunner

import reshape_store as rs
from reshape_store.cli import commands
from tests.support import CORPUS

SOURCE = CORPUS / "eltypes_numeric.jld2"


def invoke(*words):
    return CliRunner().invoke(commands, list(map(str, words)), catch_exceptions=False)


def test_the_command_names_options_and_python_names_keywords():
    assert "add --convert to make one" in invoke("stage", SOURCE, "--select=int8").output
    with pytest.raises(rs.Error) as caught, rs.stage(SOURCE, select="int8"):
        pass
    assert (caught.value.file, caught.value.hint) == (str(SOURCE), "add convert=True to make one")


@pytest.mark.parametrize(
    ("words", "times"),
    [("stage", 0), ("--verbose stage", 1), ("stage --verbose", 1), ("--verbose stage --verbose", 1)],
)
def test_verbose_shows_each_choice_once(tmp_path, words, times):
    result = invoke(*words.split(), SOURCE, "--scratch", tmp_path, "--this-node")
    assert (result.exit_code, result.output.count(f"{SOURCE}: made the copy")) == (0, times)
    logger = logging.getLogger("reshape_store")
    assert (logger.handlers, logger.level) == ([], logging.NOTSET)


def test_python_logs_the_same_choices(tmp_path, caplog):
    with (
        caplog.at_level(logging.INFO, "reshape_store"),
        rs.stage(SOURCE, scratch=tmp_path, this_node=True) as copy,
    ):
        assert f"{SOURCE}: made the copy {copy}" in caplog.messages
