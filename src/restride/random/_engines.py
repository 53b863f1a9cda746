"""The kinds of generator, and how a call finds the implementation for its state.

Each kind has a record type of its own. Pickles hold these records, so a change of fields needs a
new pickle format. Any bit pattern is a state that can be used safely, and there is no padding.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, NoReturn, cast

import numpy as np
from numba import extending, from_dtype, types
from numba.core.errors import TypingError

from restride.random._primitives import JIT_OPTIONS, Function


class Engine:
    def __init__(self, name: str, fields: list[Any]) -> None:
        self.name = name
        self.dtype = np.dtype(fields, align=True)
        self.record_type = from_dtype(self.dtype)
        self.implementations: dict[Callable[..., Any], Callable[..., Any]] = {}


def _words(*names: str) -> list[Any]:
    return [(name, np.uint32) for name in names]


# The second value of a normal pair waits here. A tag says what is waiting, if anything.
_SPARES = [("spare64", np.float64), ("spare32", np.float32), ("tag64", "u2"), ("tag32", "u2")]


def _sobol_fields(word: type[np.unsignedinteger[Any]], *extra: str) -> list[Any]:
    scalars = [(name, word) for name in ("index", "point", *extra)]
    return [*scalars, ("vectors", word, np.iinfo(word).bits)]


PHILOX = Engine(
    "Philox4_32_10",
    [
        *((name, np.uint64) for name in ("seed", "subsequence", "block", "next_word")),
        *_words("w0", "w1", "w2", "w3"),
        *_SPARES,
    ],
)
XORWOW = Engine("XORWOW", [*_words("x0", "x1", "x2", "x3", "x4", "total"), *_SPARES])
MRG = Engine("MRG32k3a", [*_words("a0", "a1", "a2", "b0", "b1", "b2"), *_SPARES])
SOBOL32 = Engine("Sobol32", _sobol_fields(np.uint32))
SOBOL64 = Engine("Sobol64", _sobol_fields(np.uint64))
SCRAMBLED32 = Engine("ScrambledSobol32", _sobol_fields(np.uint32, "scramble_constant"))
SCRAMBLED64 = Engine("ScrambledSobol64", _sobol_fields(np.uint64, "scramble_constant"))
TEST = Engine("Test", _words("value"))

ENGINES = (PHILOX, XORWOW, MRG, SOBOL32, SOBOL64, SCRAMBLED32, SCRAMBLED64, TEST)
_BY_RECORD_TYPE = {engine.record_type: engine for engine in ENGINES}


def implements(operation: Callable[..., Any], *engines: Engine) -> Callable[[Function], Function]:
    """Make the decorated function the body of `operation` for the states of `engines`."""

    def register(function: Function) -> Function:
        for engine in engines:
            engine.implementations[operation] = function
        return function

    return register


def per_engine(declaration: Function) -> Function:
    """Turn a declaration into an operation whose body depends on the type of its state."""
    name = declaration.__name__

    @functools.wraps(declaration)
    def operation(*arguments: object, **keywords: object) -> NoReturn:
        raise TypeError(
            f"restride.random.{name} works only inside a function compiled with numba.njit or "
            "numba.cuda.jit: from plain Python, fill an array with restride.random.Generator"
        )

    def choose(*arguments: Any, **keywords: Any) -> Callable[..., Any]:
        engine = _engine_among(name, [*arguments, *keywords.values()])
        body = engine.implementations.get(operation)
        if body is None:
            able = ", ".join(each.name for each in ENGINES if operation in each.implementations)
            raise TypingError(
                f"the {engine.name} generator does not support {name}: use one of {able}"
            )
        _check_arguments(name, engine, body, arguments, keywords)
        return body

    extending.overload(operation, jit_options=JIT_OPTIONS, strict=False)(choose)
    return cast(Function, operation)


def _engine_among(name: str, kinds: list[Any]) -> Engine:
    for kind in kinds:
        if kind in _BY_RECORD_TYPE:
            return _BY_RECORD_TYPE[kind]
    given = ", ".join(
        "a whole state array" if getattr(kind, "dtype", None) in _BY_RECORD_TYPE else str(kind)
        for kind in kinds
    )
    raise TypingError(f"{name} needs one generator state, such as states[i], but got ({given})")


def _check_arguments(
    name: str, engine: Engine, body: Callable[..., Any], arguments: Any, keywords: Any
) -> None:
    signature = inspect.signature(body)
    usage = f"for a {engine.name} state the call is {name}({', '.join(signature.parameters)})"
    try:
        kinds = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        raise TypingError(f"{error}: {usage}") from None
    for parameter, kind in kinds.items():
        if parameter == "state":
            wanted, fits = "the state", kind == engine.record_type
        elif parameter == "vectors":
            bits = engine.dtype["point"].itemsize * 8
            wanted, fits = f"one row of a uint{bits} table, or a pointer to it", _is_row(kind, bits)
        elif parameter in ("mean", "stddev", "lam"):
            wanted, fits = "a real number", isinstance(kind, types.Integer | types.Float)
        else:
            wanted, fits = "an integer", isinstance(kind, types.Integer)
        if not fits:
            raise TypingError(f"{parameter} must be {wanted}, not {kind}: {usage}")


def _is_row(kind: Any, bits: int) -> bool:
    if not isinstance(kind, types.CPointer | types.Array) or getattr(kind, "ndim", 1) != 1:
        return False
    return isinstance(kind.dtype, types.Integer) and bool(kind.dtype.bitwidth == bits)
