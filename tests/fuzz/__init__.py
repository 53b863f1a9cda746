"""Seeded fuzzers for all that parses outside input.

Each target is a module whose `try_one(rng)` makes an input, uses it, and returns whether it was
accepted. It raises for a wrong result, and for a refusal of a kind that is not documented.
"""

import importlib
import random
import warnings

TARGETS = ("keys", "layouts", "dlpack", "interfaces", "pickles", "cache")


def try_input(target, number):
    """The two arguments decide the input, so they reproduce a failure."""
    module = importlib.import_module(f"{__name__}.{target}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # NumPy's, about old spellings of dtypes
            return module.try_one(random.Random(number))
    except Exception as error:
        error.add_note(f"To repeat it: python -m fuzz {target} --first {number} --count 1")
        raise
