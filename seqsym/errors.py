"""Errors that the user can mend."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SeqsymError(Exception):
    """A mistake in the input. Its message names the cause and the cure, and is all that shows."""


def unknown(kind: str, name: str, known: Iterable[str]) -> SeqsymError:
    """The error for a name that is not among `known`, with the nearest one that is."""
    choices = list(known)
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return SeqsymError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def cause(error: Exception) -> str:
    """Why some work failed. An error that is not of a known kind also shows where it came from."""
    if not isinstance(error, SeqsymError | OSError):
        traceback.print_exception(error)
    return str(error) if isinstance(error, SeqsymError) else f"{type(error).__name__}: {error}"


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Around the import of an optional library."""
    try:
        yield
    except ImportError as error:
        raise SeqsymError(
            f"{what} cannot be used without seqsym's `{extra}` extra ({error}). "
            f'Run `pip install ".[{extra}]"` in its folder.'
        ) from None
