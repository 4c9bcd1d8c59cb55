"""A row's picture shows some of its predictions, and is kept in strips/NAME/.

`films.row_picture` draws it. This module decides which rows may have one, gets it from a run's
folder, and checks the file, which in a pull request is a stranger's.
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
from seqsym.errors import SeqsymError
from seqsym.generators.catalog import built_in
from seqsym.generators.preview import GAP
from seqsym.leaderboard.entry import Entry, SubmittedRun
from seqsym.report import films
from seqsym.scores.errors import PREDICTION
from seqsym.sources.download import without_downloads

PICTURES = "strips"
MAX_PICTURE_BYTES = 1 << 20
MAY_BE_PASSED_ON = {"mnist", "sample-digits", "sample-photos", "3dshapes", "sample-3dshapes"}
"""The licences of these sources let us publish their frames. Those of all others do not."""


def picture_path(folder: Path, name: str, run: SubmittedRun) -> Path:
    return folder / PICTURES / name / f"{run.row_name}.png"


def pictured(entry: Entry) -> list[SubmittedRun]:
    """Return the run that each picture would show, for the rows that may have one."""
    return [run for run in map(first_finished, entry.rows()) if not why_never_pictured(run)]


def first_finished(row: Sequence[SubmittedRun]) -> SubmittedRun:
    return next(run for run in row if run.metrics)


def why_never_pictured(run: SubmittedRun) -> str:
    """Say why a finished run cannot have a picture, if it cannot.

    A near copy is judged by the source that it is a copy of.
    """
    if PREDICTION.read(run.metrics) is None:
        return "the method draws no frames"
    recipe = built_in()[run.dataset]
    sources = recipe.standard_sources(sample=run.tier == "quick" and recipe.HAS_SAMPLE).values()
    if closed := sorted(set(sources) - MAY_BE_PASSED_ON):
        return f"the licence of {' and '.join(closed)} does not let us publish its frames"
    return ""


def times(run: SubmittedRun) -> range:
    """Return the time of each column of a run's picture, where 0 is the last context frame."""
    recipe = built_in()[run.dataset]
    return films.picture_times(recipe.context, recipe.lengths.test)


def picture_of(run: SubmittedRun, results: Sequence[Result], run_code: bool) -> bytes:
    """Return a run's picture, from the folder that it has among `results`."""
    folders = {(r.data.identity, r.tier, r.seed): r.folder for r in results if not r.changes}
    folder = folders[run.data.identity, run.tier, run.seed]
    stored = folder / FIGURES / films.ROW_PICTURE
    content = _bounded(stored) if stored.exists() else _drawn(folder, run_code)
    return films.png(_decoded(content, run))


def _drawn(folder: Path, run_code: bool) -> bytes:
    """Draw the picture of a run whose folder has none."""
    if not (folder / Config.FILE).exists():
        raise SeqsymError("To draw one, score the model again with seqsym.evaluate.")
    config = Config.read(folder)
    if (config.has_own_code or config.family) and not run_code:
        raise SeqsymError(
            "Drawing one would run the code that it was trained with. "
            "If you trust that, submit it again with --update --run-code."
        )
    with without_downloads():
        run = open_run(folder, Paths(), Named(scores=()))
        return films.row_picture(run.trained(torch.device("cpu")), run.data.required("test"))


def read_picture(path: Path, run: SubmittedRun) -> Image.Image:
    return _decoded(_bounded(path), run)


def labels(picture: Image.Image, run: SubmittedRun) -> list[str]:
    """Return what each row of frames in a picture shows."""
    given = "actions" if "actions" in run.declares else "transition"
    count = (picture.height + GAP) // (built_in()[run.dataset].FRAME[0] + GAP)
    return [label.format(given) for label in films.PICTURE_ROWS[:count]]


def _bounded(path: Path) -> bytes:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > MAX_PICTURE_BYTES:
        raise SeqsymError("A picture must be a plain file of at most 1 MiB.")
    return path.read_bytes()


def _decoded(content: bytes, run: SubmittedRun) -> Image.Image:
    """Decode a picture, but only once its header has given the size that this run's must have."""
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
        f"A picture of {run.dataset} must be a whole RGB PNG of {across}×{sizes[0][1]} or "
        f"{across}×{sizes[1][1]} pixels, with no text or animation, as `seqsym submit` writes it."
    )


def picture_problems(folder: Path, entries: Iterable[Entry]) -> Iterator[str]:
    """Describe each file in strips/ that is no sound picture of a row that may have one."""
    allowed = {picture_path(folder, e.name, run): run for e in entries for run in pictured(e)}
    if (top := folder / PICTURES).is_symlink() or top.is_file():
        yield f"{top}: this must be a plain folder."
        return
    # No page shows a file that lies in no entry's folder.
    for path in sorted(p for p in top.rglob("*") if p.parent != top or p.is_symlink()):
        if path in allowed:
            try:
                read_picture(path, allowed[path])
            except SeqsymError as error:
                yield f"{path}: {error}"
        elif path.is_symlink() or not (path.is_dir() or path.name == ".DS_Store"):
            yield (
                f"{path}: this is the picture of no row that predicts frames from a source that "
                "may be passed on. Leave this file out."
            )
