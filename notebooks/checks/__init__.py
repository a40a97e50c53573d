"""The checks of the course's exercises, with one module for each notebook.

An answer is a function. Its check calls it on data of its own, so nothing that a notebook defines
can change the verdict. Each check's docstring is its hint.
"""

import inspect
from importlib import import_module

from .verdicts import WrongAnswer


def check(exercise, answer):
    """Check the function ``answer`` for an exercise such as ``"2.3"``.

    A wrong answer raises `WrongAnswer`, which says what failed and gives a hint. An answer that
    raises ``NotImplementedError`` is only reported, so a notebook runs before it is filled in.
    """
    notebook, number = exercise.split(".")
    test = getattr(import_module(f".notebook{notebook}", __name__), f"exercise_{number}")
    try:
        test(answer)
    except NotImplementedError:
        print(f"Exercise {exercise} is not answered yet.")
    except WrongAnswer as fault:
        raise WrongAnswer(f"Exercise {exercise}: {fault}\nHint: {inspect.getdoc(test)}") from None
    else:
        print(f"Exercise {exercise} is right.")
