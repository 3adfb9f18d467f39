"""A user's function on its way to the workers."""

import uuid
from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import cloudpickle

from segdask.core.errors import SegdaskError

_alive: WeakValueDictionary[str, "UserFunction"] = WeakValueDictionary()


class UserFunction:
    """It travels as it was when it was wrapped, which is when its results were given their key.

    A function that cannot be pickled still reaches local workers, since they inherit it.
    """

    def __init__(self, function: Callable[[Any], object]) -> None:
        self.function = function
        self.token = uuid.uuid4().hex
        _alive[self.token] = self
        self.pickled: bytes | None = None
        self.fault = ""
        try:
            self.pickled = cloudpickle.dumps(function)
        except Exception as error:  # an object's own pickling may raise anything
            self.fault = str(error)

    def __call__(self, value: object) -> object:
        return self.function(value)

    def __reduce__(self) -> tuple[Callable[..., object], tuple[object, ...]]:
        if self.pickled is None:
            return _inherited, (self.token, self.fault)
        return cloudpickle.loads, (self.pickled,)


def _inherited(token: str, fault: str) -> UserFunction:
    if token not in _alive:
        raise SegdaskError(f"The function cannot be sent to these workers: {fault}.")
    return _alive[token]
