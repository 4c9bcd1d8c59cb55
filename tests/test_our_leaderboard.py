"""The leaderboard that the repository holds."""

import shutil
from pathlib import Path

from seqsym.files import LEADERBOARD
from seqsym.leaderboard.board import TABLE, boards, markdown_table
from seqsym.leaderboard.entry import SCHEMA, schema_text
from seqsym.leaderboard.rules import check


def test_its_table_is_current():
    current = markdown_table(boards(check(LEADERBOARD), LEADERBOARD))
    stored = (LEADERBOARD / TABLE).read_text(encoding="utf-8")
    assert stored == current, "run `seqsym leaderboard build`"


def test_its_schema_is_current():
    stored = (LEADERBOARD / SCHEMA).read_text(encoding="utf-8")
    assert stored == schema_text(), f"copy {SCHEMA} from the site that `leaderboard build` writes"


def test_other_test_sequences_are_refused(cli):
    entry = shutil.copytree(LEADERBOARD, Path("lb")) / "results/msp.json"
    entry.write_text(entry.read_text().replace('"test": "39ef339b', '"test": "00000000'))
    assert "published fingerprint" in cli.refuses("leaderboard check --leaderboard lb")
