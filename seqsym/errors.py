"""These errors are the ones that the user can mend."""

import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class SeqsymError(Exception):
    """This error reports a mistake in the user's input.

    Its message names the cause and the cure, and a command shows it with no traceback.
    """


def unknown(kind: str, name: str, known: Iterable[str]) -> SeqsymError:
    """Return the error for a name that is not among `known`. It suggests the nearest one."""
    choices = list(known)
    if not choices:
        return SeqsymError(f"Unknown {kind} '{name}'. There is none to choose from.")
    nearest = get_close_matches(name, choices, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return SeqsymError(f"Unknown {kind} '{name}'.{hint} Choose from: {', '.join(choices)}.")


def cause(error: Exception) -> str:
    """Return a line that says why some work failed. Print the traceback of an unexpected error."""
    if not isinstance(error, SeqsymError | OSError):
        traceback.print_exception(error)
    return str(error) if isinstance(error, SeqsymError) else f"{type(error).__name__}: {error}"


@contextmanager
def needs_extra(extra: str, what: str) -> Iterator[None]:
    """Turn a failed import of an optional library into advice on which extra to install."""
    try:
        yield
    except ImportError as error:
        raise SeqsymError(
            f"{what} cannot be used without seqsym's `{extra}` extra ({error}). "
            f'Run `pip install ".[{extra}]"` in its folder.'
        ) from None
