"""The values that the calls in a pickle stand for, beyond NumPy's. Any other call is refused by its name."""

from collections.abc import Callable
from typing import Any

from reshape_store.sources.numpy.constructors import datetime_of, require
from reshape_store.sources.pickled.pandas_objects import pandas_value
from reshape_store.sources.pickled.times import in_zone
from reshape_store.sources.python.placeholders import Call, Fields, Pairs
from reshape_store.sources.session import Session


class CallReader:
    """The `read` function for `unpickle`. `tensors` reads PyTorch's calls and persistent ids."""

    def __init__(self, session: Session, tensors: Callable[[Call], Any] = Call.refuse) -> None:
        self._session = session
        self._tensors = tensors

    def __call__(self, call: Call) -> Any:
        if call.name.startswith("pandas."):
            return pandas_value(call, self._session)
        if call.name == "datetime.datetime":
            state, zone = call.arguments
            return in_zone(datetime_of(state), zone)
        if call.name in ("argparse.Namespace", "types.SimpleNamespace") and type(call) is Call:
            state = Pairs() if call.state is None else call.state
            require(type(state) is Pairs and all(type(name) is str for name in state[::2]))
            return Fields(state)
        return self._tensors(call)
