"""A row's strip is a small picture of its predictions, which is kept in strips/NAME/.

`films.row_picture` draws it. This module decides which rows may have one, gets it from a run's folder,
and checks the file, which in a pull request is a stranger's.
"""

import io
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from PIL import Image

from seqsym.bench.config import Config, Paths
from seqsym.bench.result import Result
from seqsym.bench.run import FIGURES, Named, open_run
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in
from seqsym.generators.preview import GAP
from seqsym.leaderboard.entry import Entry, SubmittedRun
from seqsym.report import films
from seqsym.scores.errors import PREDICTION
from seqsym.sources.download import without_downloads

STRIPS = "strips"
MAX_STRIP_BYTES = 1 << 20
MAY_BE_PASSED_ON = {"mnist", "sample-digits", "sample-photos", "3dshapes", "sample-3dshapes"}
"""The licences of these sources let us publish their frames. Those of all others do not."""


def strip_path(folder: Path, name: str, run: SubmittedRun) -> Path:
    return folder / STRIPS / name / f"{run.row_name}.png"


def pictured(entry: Entry) -> list[SubmittedRun]:
    """Return the run that each strip would show: the first seed that predicts, in each row.

    A near copy is judged by the source that it is a copy of.
    """
    runs = []
    for row in entry.rows():
        if recipe := built_in().get(row[0].dataset):
            sources = recipe.standard_sources(sample=row[0].tier == "quick" and recipe.HAS_SAMPLE)
            if MAY_BE_PASSED_ON.issuperset(sources.values()):
                runs += [run for run in row if PREDICTION.read(run.metrics) is not None][:1]
    return runs


def times(run: SubmittedRun) -> range:
    """Return the time of each column of a run's strip, where 0 is the last context frame."""
    recipe = built_in()[run.dataset]
    return films.picture_times(recipe.context, recipe.lengths.test)


def gather(entry: Entry, results: Sequence[Result], run_code: bool) -> dict[str, bytes]:
    """Return the strips of an entry's rows by the rows' names, and say why any is missing."""
    folders = {(r.data.identity, r.tier, r.seed): r.folder for r in results if not r.changes}
    strips = {}
    for run in pictured(entry):
        folder = folders[run.data.identity, run.tier, run.seed]
        stored = folder / FIGURES / films.ROW_PICTURE
        try:
            content = _bounded(stored) if stored.exists() else _drawn(folder, run_code)
            strips[run.row_name] = films.png(_decoded(content, run))
        except SeqsymError as error:
            notice(f"{run.title}: its row will have no strip of predictions. {error}")
    return strips


def _drawn(folder: Path, run_code: bool) -> bytes:
    """Draw the strip of a run whose folder has none."""
    if not (folder / Config.FILE).exists():
        raise SeqsymError("To draw one, score the model again with seqsym.evaluate.")
    config = Config.read(folder)
    if (config.code or config.network or config.family) and not run_code:
        raise SeqsymError(
            "Drawing one would run the code that it was trained with. "
            "If you trust that, submit it again with --update --run-code."
        )
    with without_downloads():
        run = open_run(folder, Paths(), Named(scores=()))
        return films.row_picture(run.trained(torch.device("cpu")), run.data.required("test"))


def read_strip(path: Path, run: SubmittedRun) -> Image.Image:
    return _decoded(_bounded(path), run)


def labels(strip: Image.Image, run: SubmittedRun) -> list[str]:
    """Return what each row of frames in a strip shows."""
    given = "actions" if "actions" in run.declares else "transition"
    count = (strip.height + GAP) // (built_in()[run.dataset].FRAME[0] + GAP)
    return [label.format(given) for label in films.PICTURE_ROWS[:count]]


def _bounded(path: Path) -> bytes:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_STRIP_BYTES:
        raise SeqsymError("A strip must be a plain file of at most 1 MiB.")
    return path.read_bytes()


def _decoded(content: bytes, run: SubmittedRun) -> Image.Image:
    """Decode a strip, but only once its header has given the size that this run's must have."""
    height, width, _ = built_in()[run.dataset].FRAME
    across, most = len(times(run)) * (width + GAP) - GAP, len(films.PICTURE_ROWS)
    sizes = [(across, rows * (height + GAP) - GAP) for rows in (most, most - 1)]
    try:
        with warnings.catch_warnings(action="error"):
            image = Image.open(io.BytesIO(content), formats=["PNG"])
            if image.size in sizes and image.mode == "RGB":
                image.load()
                if not image.info:
                    return image
    except (OSError, SyntaxError, ValueError, Warning, Image.DecompressionBombError):
        pass  # Pillow has all these ways to say that a file is broken, and the cure is the same.
    raise SeqsymError(
        f"A strip of {run.dataset} must be a whole RGB PNG of {across}×{sizes[0][1]} or "
        f"{across}×{sizes[1][1]} pixels, with no text or animation, as `seqsym submit` writes it."
    )


def strip_problems(folder: Path, entries: Iterable[Entry]) -> Iterator[str]:
    """Describe each file in strips/ that is no sound strip of a row that may have one."""
    allowed = {strip_path(folder, e.name, run): run for e in entries for run in pictured(e)}
    if (top := folder / STRIPS).is_symlink() or top.is_file():
        yield f"{top}: this must be a plain folder."
        return
    # No page shows a file that lies in no entry's folder.
    for path in sorted(p for p in top.rglob("*") if p.parent != top or p.is_symlink()):
        if path in allowed:
            try:
                read_strip(path, allowed[path])
            except SeqsymError as error:
                yield f"{path}: {error}"
        elif path.is_symlink() or not (path.is_dir() or path.name == ".DS_Store"):
            yield (
                f"{path}: this is the strip of no row that predicts frames from a source that may "
                "be passed on. Leave this file out."
            )
