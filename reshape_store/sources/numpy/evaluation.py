"""What the names, calls and states in a pickle mean. pickles.py follows the opcodes that give them."""

from collections.abc import Callable
from typing import Any, cast

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy import constructors
from reshape_store.sources.numpy.array_table import ArrayUnpickler
from reshape_store.sources.numpy.constructors import FROM_BUFFER, Dtype, Name, require
from reshape_store.sources.python.placeholders import Call, Global, Pairs, not_plain_data

# The name of the `Call` that stands for a persistent id, which is its one argument.
PERSISTENT_ID = "a persistent id"

_MAX_NAME = 512
_CALL_COST = 120
# These make an instance of the class that is their first argument.
_FACTORIES = ("copyreg._reconstructor", "numpy.core.multiarray._reconstruct")
# The second argument of these is a time zone, which may be of any library.
_ZONED = ("datetime.datetime", "datetime.time")


class Evaluator:
    """Makes the values of the allow-list at once, and records any other call as a `Call`."""

    def __init__(
        self, arrays: ArrayUnpickler, charge: Callable[[int], None], read: Callable[[Call], Any] | None
    ) -> None:
        """`charge` gets the memory that is used. Without `read`, what would be a `Call` is an error."""
        self.objects = 0
        self.persistent_ids: list[Any] = []
        self._arrays = arrays
        self._charge = charge
        self._read = read

    def find(self, module: Any, name: Any) -> Name | Call:
        require(type(module) is type(name) is str and len(module) + len(name) < _MAX_NAME)
        text = constructors.full_name(module, name)
        if constructors.is_allowed(text):
            return Name(text)
        if module.startswith("joblib."):
            # Raw bytes follow among the opcodes, so nothing after this could be read.
            raise UnreadableError(
                "it was written by joblib, whose arrays are not read",
                hint="if you trust it, load it with joblib, and pass the data to `rs.save`",
            )
        return self._record(text, (), Global)

    def call(self, callee: Any, arguments: Any) -> Any:
        require(type(arguments) is tuple)
        if type(callee) is not Name:
            require(type(callee) in (Global, Call))
            self._charge(8 * (len(callee.arguments) + len(arguments)))
            return self._record(callee.name, callee.arguments + arguments)
        if callee.text == FROM_BUFFER:
            self.objects += 1
            return self._arrays.from_buffer(arguments)
        if callee.text in _FACTORIES and arguments and type(arguments[0]) is Global:
            return self._record(arguments[0].name, ())
        if callee.text in _ZONED and len(arguments) == 2 and type(arguments[1]) is Call:
            return self._record(callee.text, arguments)
        return constructors.call(callee, arguments, self._charge)

    def instance(self, cls: Any, arguments: Any) -> Any:
        return self.call(cls, arguments) if type(cls) is Global else constructors.instance(cls)

    def persistent(self, persistent_id: Any) -> Call:
        self.persistent_ids.append(persistent_id)
        return self._record(PERSISTENT_ID, (persistent_id,))

    def extend(self, target: Any, container: type, items: list[Any]) -> None:
        if type(target) is container:
            cast(list[Any], target).extend(items)
        else:
            require(type(target) is Call)
            # No call that has a meaning here takes items, so they need not be kept.
            target.read = Call.refuse

    def set_state(self, target: Any, state: Any) -> None:
        """Give its state to anything but an array or a sparse matrix."""
        if type(target) is Dtype:
            target.build(state)
            self._charge(64 * target.parts)
        elif type(target) is Call:
            target.state = state
        else:
            require(type(target) is type(state) is Pairs)
            # PyTorch notes the versions of a model's classes on its state dict, which is no part of the data.
            if not all(type(name) is str and name == "_metadata" for name in state[::2]):
                raise not_plain_data("a dictionary with attributes")

    def discard(self, value: Any) -> None:
        # A call whose result is dropped was made to change something else, which would now be wrong.
        if type(value) is Call:
            value.refuse()

    def _record(self, name: str, arguments: tuple[Any, ...], cls: type[Call] = Call) -> Call:
        if self._read is None:
            raise not_plain_data(name)
        self.objects += 1
        self._charge(_CALL_COST)
        return cls(name, arguments, self._read)
