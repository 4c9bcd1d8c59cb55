"""Updates the parts of the manual that are copies: examples, scores' definitions and commands.

Usage: python scripts/docs.py [--pictures]

With --pictures it also runs the code of the tour, which draws that page's pictures again.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import chdir

import click

from seqsym.cli import main
from seqsym.files import ROOT, write_file
from seqsym.markup import markdown_text
from seqsym.report.formats import definitions


def commands(group: click.Group = main, path: str = "seqsym") -> Iterator[str]:
    """Yield a section in Markdown for each command of a group."""
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from commands(command, f"{path} {name}")
            continue
        usage = " ".join([path, name, *command.collect_usage_pieces(click.Context(command))])
        about = _prose(command.help or "")
        rows = [_row(option) for option in command.params if isinstance(option, click.Option)]
        table = "\n".join(["| option | meaning |", "|---|---|", *rows]) if rows else ""
        yield f"## {path} {name}\n\n`{usage}`\n\n{about}\n\n{table}".rstrip()


def _row(option: click.Option) -> str:
    choices = "/".join(getattr(option.type, "choices", ()))
    value = (
        "" if option.is_flag else option.metavar or choices or option.type.name.split()[0].upper()
    )
    default = (
        f" [default: {option.default}]"
        if option.show_default and isinstance(option.default, int | str)
        else ""
    )
    flags = f"{' / '.join([*option.opts, *option.secondary_opts])} {value}".strip()
    return f"| `{flags.replace('|', '/')}` | {_prose((option.help or '') + default)} |"


def _prose(text: str) -> str:
    """Put a help text on one line, with nothing but its code spans read as Markdown."""
    return markdown_text(" ".join(text.split())).replace("\\`", "`")


def filled(page: str) -> str:
    def part(match: re.Match[str]) -> str:
        if (name := match[1]) == "definitions":
            text = definitions()
        elif name == "commands":
            text = "\n\n".join(commands())
        else:  # The block is marked py, since the tests run those that are marked python.
            text = f"```py\n{(ROOT / name).read_text(encoding='utf-8')}```"
        return f"<!-- include {name} -->\n\n{text}\n\n<!-- end -->"

    return re.sub(r"<!-- include (\S+) -->.*?<!-- end -->", part, page, flags=re.DOTALL)


def run_tour() -> None:
    """Run the tour's blocks of code in turn. They save their pictures in the current folder."""
    page = (ROOT / "docs/tour.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"^```py\n(.*?)^```", page, re.MULTILINE | re.DOTALL)), {})


if __name__ == "__main__":
    if "--pictures" in sys.argv:
        with chdir(ROOT / "docs/tour"):
            run_tour()
    for path in ROOT.glob("docs/*.md"):
        write_file(path, filled(path.read_text(encoding="utf-8")))
