"""The options that describe a file with no header."""

from collections.abc import Callable

import click

_COUNT = click.IntRange(min=1)
_OPTIONS = (
    click.option(
        "--from",
        "format",
        type=click.Choice(["raw", "edges", "libsvm", "hdf5"]),
        help="What a file with no header holds: numbers, pairs of node ids (binary or text), or LibSVM text. "
        "hdf5 reads the raw structure of an HDF5 file, with no convention applied.",
    ),
    click.option("--dtype", metavar="TYPE", help="Its type of number, such as float32; '>f4' is big-endian."),
    click.option("--columns", metavar="N", type=_COUNT, help="The width of a row, for raw and LibSVM."),
    click.option(
        "--nodes", metavar="N", type=_COUNT, help="The number of nodes; ids are checked against it."
    ),
    click.option(
        "--one-based", is_flag=True, help="Node ids or LibSVM indices count from 1; store them from 0."
    ),
    click.option("--weighted", is_flag=True, help="Each LibSVM row starts with label:weight."),
)


def headerless_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
