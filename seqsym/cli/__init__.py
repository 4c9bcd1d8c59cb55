"""The `seqsym` command. Its commands parse, call and print.

Each imports what it calls when it runs, so that `--help` answers without waiting for torch.
"""

import io
import sys
from typing import Any

import click

from seqsym import __version__
from seqsym.cli import datasets, leaderboard, runs
from seqsym.errors import SeqsymError


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)  # They are listed in the order of use.

    def main(self, *args: Any, **kwargs: Any) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # On Windows, a file would get a code page.
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SeqsymError as error:
            raise click.ClickException(str(error)) from None
        except BrokenPipeError:
            raise  # click then ends quietly, as `| head` expects.
        except OSError as error:
            place = f": {error.filename}" if error.filename else ""
            message = f"{error.strerror or error}{place}. Mend that, and run the command again."
            raise click.ClickException(message) from None


@click.group(
    cls=_Commands,
    commands=[*datasets.COMMANDS, *runs.COMMANDS, *leaderboard.COMMANDS],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="seqsym")
def main() -> None:
    """The benchmark for learning symmetries from sequences.

    \b
    To start:
      seqsym generate mnist-bg --digits 4
      seqsym bench --method msp
    """
