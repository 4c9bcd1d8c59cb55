"""Figures made of frames."""

from matplotlib.figure import Figure

from seqsym.baselines.method import predict
from seqsym.generators.sequences import Sequences, as_floats
from seqsym.report.drawing import film_figure
from seqsym.scores.subject import Subject

SHOWN = 4
"""Sequences in a figure."""


def predictions(subject: Subject, sequences: Sequences, title: str) -> Figure:
    frames = as_floats(sequences.batch(range(min(SHOWN, len(sequences))), subject.device).frames)
    steps = sequences.length - subject.context
    predicted = predict(subject.model, subject.shown(frames), steps)
    groups = [[("truth", a), ("predicted", b)] for a, b in zip(frames, predicted, strict=True)]
    columns = [str(step) for step in range(1 - subject.context, steps + 1)]
    return film_figure(groups, columns, "steps after the last context frame", title)
