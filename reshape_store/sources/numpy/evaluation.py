"""What the names, calls and states in a pickle mean. node_values.py gives them in order."""

from collections.abc import Callable, Iterable
from typing import Any

from reshape_store.errors import UnreadableError
from reshape_store.sources.numpy import constructors
from reshape_store.sources.numpy.array_table import ArrayUnpickler
from reshape_store.sources.numpy.constructors import FROM_BUFFER, Dtype, Name, Unbuilt, require
from reshape_store.sources.python.placeholders import (
    Call,
    Global,
    Masked,
    Pairs,
    SparseParts,
    Structs,
    not_plain_data,
)
from reshape_store.sources.session import Session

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
        self,
        arrays: ArrayUnpickler,
        session: Session,
        charge: Callable[[int], None],
        read: Callable[[Call], Any] | None,
    ) -> None:
        """`charge` gets the memory that is used. Without `read`, what would be a `Call` is an error."""
        self.objects = 0
        self.persistent_ids: list[Any] = []
        self._arrays = arrays
        self._session = session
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

    def extend(self, target: Any, container: type[list[Any]], items: Iterable[Any]) -> None:
        if type(target) is container:
            target.extend(items)
        else:
            require(type(target) is Call)
            # No call that has a meaning here takes items, so they need not be kept.
            target.read = Call.refuse

    def with_state(self, target: Any, state: Any) -> Any:
        """Give an object its state, and return what stands for it from now on."""
        if type(target) is Unbuilt:
            target.built = self._built(target.type_name, state)
            return target.built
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
        return target

    def discard(self, value: Any) -> None:
        # A call whose result is dropped was made to change something else, which would now be wrong.
        if type(value) is Call:
            value.refuse()

    def _built(self, type_name: str, state: Any) -> Any:
        require(isinstance(state, tuple | list))
        self.objects += 1
        if type_name == "array":
            made = self._arrays.build(state)
        else:
            self._charge(8 * len(state))
            made = (
                self._arrays.masked(state) if type_name == "masked" else constructors.sparse(type_name, state)
            )
        if isinstance(made, Masked | SparseParts | Structs):
            # Refund the steps that its first use as a row will cost: only further uses are expansion.
            self._session.spend(0, -2)
        return made

    def _record(self, name: str, arguments: tuple[Any, ...], cls: type[Call] = Call) -> Call:
        if self._read is None:
            raise not_plain_data(name)
        self.objects += 1
        self._charge(_CALL_COST)
        return cls(name, arguments, self._read)
