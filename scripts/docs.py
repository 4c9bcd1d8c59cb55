"""Bring up to date the parts of the manual that are copies: examples, and the scores' definitions.

Usage: python scripts/docs.py
"""

import re

from seqsym.files import ROOT, write_file
from seqsym.report.formats import definitions


def filled(page: str) -> str:
    def part(match: re.Match[str]) -> str:
        if (name := match[1]) == "definitions":
            text = definitions()
        else:  # marked py, since the tests run the blocks that are marked python
            text = f"```py\n{(ROOT / name).read_text(encoding='utf-8')}```"
        return f"<!-- include {name} -->\n\n{text}\n\n<!-- end -->"

    return re.sub(r"<!-- include (\S+) -->.*?<!-- end -->", part, page, flags=re.DOTALL)


if __name__ == "__main__":
    for path in ROOT.glob("docs/*.md"):
        write_file(path, filled(path.read_text(encoding="utf-8")))
