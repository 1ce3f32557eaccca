"""The fields of errors, and how messages name options."""

import pickle

import pytest

from reshape_store import errors, spelling


class LineError(errors.ObjectError):
    def __init__(self, line, what):
        super().__init__(f"line {line}: {what}", hint="mend it")
        self.line = line


@pytest.mark.parametrize(
    "error",
    [
        errors.Error("it is bad", file="a.h5", object="x/y", hint="mend it"),
        errors.UnknownNameError("there is no such name", object="x"),
        LineError(3, "no label"),
    ],
)
def test_an_error_survives_pickling(error):
    again = pickle.loads(pickle.dumps(error))
    assert (type(again), vars(again), again.args, str(again)) == (
        type(error),
        vars(error),
        error.args,
        str(error),
    )


def test_context_fills_only_the_empty_fields():
    error = LineError(3, "no label").with_context(file="a\n.svm", object="x", hint="other")
    assert (type(error), error.line) == (LineError, 3)
    assert str(error) == "a\\n.svm: x: line 3: no label; mend it"


def test_a_failed_system_call_has_fields(tmp_path):
    with pytest.raises(errors.Error) as caught, errors.os_errors(tmp_path / "none", "open it"):
        (tmp_path / "none").open()
    assert caught.value.file == str(tmp_path / "none")
    assert caught.value.cause == "cannot open it: No such file or directory"


def test_options_are_spelled_for_their_reader():
    def names():
        return spelling.option("this_node", True), spelling.option("format", "raw"), spelling.command("stage")

    with spelling.spelled_for(command_line=True):
        assert names() == ("--this-node", "--from raw", "reshape-store stage")
    assert names() == ("this_node=True", "format='raw'", "rs.stage")
