"""The figures of one run, drawn into its folder."""

from pathlib import Path

import torch

from seqsym.bench.folder import load
from seqsym.bench.run import FIGURES, Run
from seqsym.report import films
from seqsym.report.drawing import save
from seqsym.scores.subject import Subject, scoring


def draw_predictions(run: Run, device: torch.device) -> Path:
    path = run.folder / FIGURES / "predictions.png"
    if not path.exists():
        subject = Subject(load(run.folder, device), run.config.task.context, device)
        sequences = run.data.split("long") or run.data.required("test")
        with scoring(subject.model):
            save(films.predictions(subject, sequences, run.title), path)
    return path
