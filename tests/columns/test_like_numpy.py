"""An operation gives what it gives on the array, list or matrix that a variable stands for, or raises.

The operations are drawn at random from a fixed seed. NumPy and SciPy give the answers.
"""

import operator
import random
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import reshape_store as rs

NUMBERS = np.random.default_rng(0).integers(0, 6, (5, 4, 3))
WORDS = np.array(["a", "bb", "", "é", "c", "a"], object)[NUMBERS]
UNEQUAL = [np.arange(size) + 1.0 for size in (3, 1, 0, 4, 1)]
EQUAL = list(NUMBERS[:, 0] / 2)


def objects(rows, shape):
    return np.fromiter(rows, object, len(rows)).reshape(shape)


ARRAYS = {
    "vector": NUMBERS[:, 0, 0],
    "single": np.array([0]),
    "tenths": (NUMBERS[:, 0, 0] / 10).astype(np.float32),
    "bytes": NUMBERS[:, 0].astype(np.uint8),
    "cube": NUMBERS,
    "empty": np.zeros((0, 3)),
    "dates": NUMBERS[:, 0, 0].astype("M8[D]").astype("M8[ns]"),
    "text": WORDS[:, 0, 0],
    "text_matrix": WORDS[:, 0],
    "text_cube": WORDS,
    "mixed": objects([1, "a", 2.5, 3, "bb"], 5),
    "gappy_text": objects(["a", None, "bb", "", None], 5),
    "masked": np.ma.masked_equal([3, 4, 0, 4, 1], 4),
    "masked_matrix": np.ma.masked_equal(NUMBERS[:, 0] / 2, 2),
    "masked_cube": np.ma.masked_equal(NUMBERS, 4),
    "sparse": sparse.csr_array(NUMBERS[:, :, 0] // 3 * NUMBERS[:, :, 1]),
}
# What is saved, and what it stands for.
CASES = {name: (each, each) for name, each in ARRAYS.items()} | {
    "categories": (pd.Categorical(WORDS[:, 0, 0]), WORDS[:, 0, 0]),
    "equal": (EQUAL, np.array(EQUAL)),
}
# The options of `save`, and the rows.
LISTS = {
    "csr": ("csr", UNEQUAL),
    "padded": ("padded", UNEQUAL),
    "equal_csr": ("csr", EQUAL),
    "equal_padded": ("padded", EQUAL),
    "matrices": ("csr", [np.ones((2, 3)), np.ones((3, 2)), np.zeros((1, 1))]),
    "two_types": ("csr", [np.arange(2), np.ones(1), np.arange(1)]),
}
OPERANDS = [0, 1, 3, 0.1, 2.5, -1, 300, "a", "", None, pd.Timestamp("1970-01-03"), np.float64(0.1)]
COMPARISONS = [operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge]
OPERATORS = [operator.add, operator.sub, operator.mul, operator.floordiv, operator.and_, operator.matmul]
FUNCTIONS = {
    **{each.__name__: each for each in (np.sum, np.mean, np.min, np.max, np.std, np.argmin, np.cumsum)},
    **{each.__name__: each for each in (np.shape, np.ndim, np.size, np.sort, np.ravel, np.transpose, np.any)},
    **{each.__name__: each for each in (np.sqrt, np.negative, np.concatenate, np.stack, np.diff, abs, bool)},
    "sum of rows": lambda x: np.sum(x, axis=-1),
    "T": lambda x: x.T,
    "row of T": lambda x: x.T[1],
    "max method": lambda x: x.max(),
    "len": lambda x: x.shape[0] if sparse.issparse(x) else len(x),
    "0 in": lambda x: 0 in x,
    "1 in": lambda x: 1 in x,
    "'a' in": lambda x: "a" in x,
    "take": lambda x: np.take(x, [2, -1, 0]),
    "take rows": lambda x: np.take(x, [[2, 0]], axis=0),
    "take last": lambda x: np.take(x, 1, axis=-1),
    "take wrapped": lambda x: np.take(x, [7, -9], axis=0, mode="wrap"),
    "take clipped": lambda x: np.take(x, [70, -9], mode="clip"),
}
# These ignore a mask, so their answer on a masked array is no answer.
UNMASKED_FUNCTIONS = [np.median, np.unique, np.count_nonzero, np.add.reduce, lambda x: np.isin(x, [0, "a"])]


@pytest.fixture(scope="module", params=["open", "load"])
def variables(request, tmp_path_factory):
    folder, read = tmp_path_factory.mktemp("like"), getattr(rs, request.param)
    rs.save({name: saved for name, (saved, _) in CASES.items()}, folder / "auto")
    for layout in ("csr", "padded"):
        rows = {name: rows for name, (own, rows) in LISTS.items() if own == layout}
        rs.save(rows, folder / layout, layout=layout)
    return {name: each for store in ("auto", "csr", "padded") for name, each in read(folder / store).items()}


def plain(value):
    """Nested lists, with None for what is masked."""
    if hasattr(value, "layout"):
        return plain(rs.to_python(value) if value.layout == "sparse" else list(value))
    if sparse.issparse(value):
        return plain(value.toarray())
    if hasattr(value, "tolist"):
        return None if value is np.ma.masked else plain(value.tolist())
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    return "nan" if value != value else value


def outcome(operation, value):
    with warnings.catch_warnings(action="ignore"):
        try:
            result = operation(value)
            return plain(result), result.dtype if type(result) is np.ndarray else None
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError, NotImplementedError):
            return "raised"


def check(operation, ours, theirs, what, may_raise=False):
    found, expected = outcome(operation, ours), outcome(operation, theirs)
    if "raised" not in (found, expected) and None in (found[1], expected[1]):
        found, expected = found[0], expected[0]
    assert found == expected or (may_raise and found == "raised"), what


def random_key(draw, shape):
    def entry(axis):
        size = shape[axis] if axis < len(shape) else 2

        def number():
            return draw.randint(-size, size)

        return draw.choice(
            [
                number(),
                number(),
                np.int8(number()),
                slice(None),
                slice(draw.choice([None, number()]), draw.choice([None, number()]), draw.choice([1, 2, -1])),
                [number() for _ in range(draw.randint(0, 2))],
                np.array([[number()], [number()]]),
                np.array([draw.random() < 0.5 for _ in range(size)], bool),
                np.random.default_rng(draw.randrange(9)).random(shape[axis : axis + 2] or 2) < 0.5,
                None,
                ...,
            ]
        )

    key = tuple(map(entry, range(draw.randint(0, len(shape) + 1))))
    return key[0] if len(key) == 1 and draw.random() < 0.7 else key


@pytest.mark.parametrize("name", CASES)
def test_indices(variables, name):
    ours, theirs, draw = variables[name], CASES[name][1], random.Random(name)
    for _ in range(150):
        key = random_key(draw, theirs.shape)
        if name == "sparse" and isinstance(key, int | np.integer):
            assert outcome(operator.itemgetter(key), ours) == outcome(operator.itemgetter([key]), theirs)
        elif 0 not in theirs.shape or outcome(operator.itemgetter(key), ours) != "raised":
            is_empty = outcome(lambda x, key=key: 0 in x[key].shape, theirs) == (True, None)
            # NumPy checks no bounds where the result is empty.
            check(operator.itemgetter(key), ours, theirs, key, may_raise=is_empty or name == "sparse")


@pytest.mark.parametrize("name", CASES)
def test_operators(variables, name):
    ours, theirs, draw = variables[name], CASES[name][1], random.Random(name)
    row = np.arange(theirs.shape[-1])
    for _ in range(120):
        function = draw.choice(COMPARISONS + OPERATORS)
        other = draw.choice([*OPERANDS, row, row.tolist(), np.ma.masked_equal(row, 1), theirs])
        if isinstance(other, pd.Timestamp) and np.ma.is_masked(theirs):
            continue  # pandas drops the mask when its operand is on the left.
        may_raise = function is operator.matmul and np.ma.is_masked(theirs)
        check(lambda x: function(x, other), ours, theirs, (function, other), may_raise)  # noqa: B023
        # With another array on the left, that array decides how it takes ours.
        may_raise |= hasattr(other, "shape")
        check(lambda x: function(other, x), ours, theirs, (other, function), may_raise)  # noqa: B023
    check(lambda x: x == x, ours, theirs, "with itself")


@pytest.mark.parametrize("name", CASES)
def test_functions(variables, name):
    ours, theirs = variables[name], CASES[name][1]
    for what, function in FUNCTIONS.items():
        if name == "sparse" and (what.startswith("take") or what in ("size", "row of T")):
            continue  # SciPy has no answer, or one in other terms: its size counts the stored entries.
        if what == "stack" and name in ("masked", "sparse"):
            continue  # NumPy stacks the masked constant as 0, and sparse rows as objects.
        joins = what in ("concatenate", "stack") and np.ma.is_masked(theirs)
        check(function, ours, theirs, what, may_raise=joins or name == "sparse")
    for function in UNMASKED_FUNCTIONS:
        if np.ma.is_masked(theirs):
            assert outcome(function, ours) == "raised"
        else:
            check(function, ours, theirs, function, may_raise=name == "sparse")


@pytest.mark.parametrize("name", LISTS)
def test_lists_of_arrays(variables, name):
    ours, rows, draw = variables[name], LISTS[name][1], random.Random(name)
    for _ in range(200):
        key = random_key(draw, (len(rows), 3))
        first, *inner = key if isinstance(key, tuple) and key else (key,)
        if isinstance(first, int | np.integer):
            expected = outcome(lambda x: x[first][tuple(inner)], rows)  # noqa: B023
            assert outcome(operator.itemgetter(key), ours) == expected, key
        elif name.startswith("equal"):
            check(operator.itemgetter(key), ours, np.array(rows), key, may_raise=True)
        elif not inner:
            check(operator.itemgetter(key), ours, objects(rows, -1), key)
    for what, function in FUNCTIONS.items():
        if what in ("T", "row of T", "max method", "abs") or what.endswith(" in"):
            check(function, ours, np.array(rows) if name.startswith("equal") else None, what, may_raise=True)
        elif what.startswith("take") and not name.startswith("equal"):
            assert outcome(function, ours) == "raised", what
        else:
            check(function, ours, rows, what, may_raise=what not in ("concatenate", "stack", "bool", "len"))
    for function in COMPARISONS + OPERATORS:
        stacked = np.array(rows) if name.startswith("equal") else None
        expected = "raised" if stacked is None else outcome(lambda x: function(x, 1), stacked)  # noqa: B023
        assert outcome(lambda x: function(x, 1), ours) == expected  # noqa: B023


@pytest.mark.parametrize("name", [*CASES, *LISTS])
def test_a_bool_is_no_row_number(variables, name):
    for key in (True, False, np.True_, (False,), (0, True)):
        with pytest.raises(IndexError):
            variables[name][key]


@pytest.mark.parametrize("name", ["vector", "masked", "text"])
def test_nothing_seems_to_write_to_a_store(variables, name):
    writes = [lambda x: operator.iadd(x, x), lambda x: np.add.at(x, 0, x[0]), lambda x: np.put(x, 0, x[2])]
    assert [outcome(write, variables[name]) for write in writes] == ["raised"] * 3


def test_sparse_elements_and_operators(variables):
    ours, theirs = variables["sparse"], ARRAYS["sparse"]
    assert [[ours[i, j] for j in range(4)] for i in range(5)] == theirs.toarray().tolist()
    for operation in (
        lambda x: x[1:4, [0, 2]],
        lambda x: x[[3, 1], [0, 2]],
        lambda x: x != 0,
        lambda x: x @ np.arange(4),
        lambda x: np.arange(5) @ x,
    ):
        assert plain(operation(ours)) == plain(operation(theirs))
