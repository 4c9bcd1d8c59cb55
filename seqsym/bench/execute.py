"""Takes one run from wherever it has got to, through training and scoring, to its result."""

import torch

from seqsym.bench import machine
from seqsym.bench.checkpoint import CHECKPOINT, save_weights
from seqsym.bench.rescore import rescore
from seqsym.bench.result import Result
from seqsym.bench.run import Run, has_something_to_train
from seqsym.bench.scoring import score, write_result
from seqsym.bench.train import Diverged, train
from seqsym.console import duration, notice
from seqsym.files import exclusive
from seqsym.plugins import keep_copies
from seqsym.scores.model import ScoredModel, seeded


def has_work(run: Run) -> bool:
    """Whether a run is unfinished, or lacks one of the user's scores that its config names."""
    if not run.finished:
        return True
    result = Result.read(run.folder)
    has = {name: one.sha256 for name, one in result.own_scores.items()}
    lacks = any(has.get(name) != code.sha256 for name, code in run.config.scores.items())
    return lacks and result.status == "finished"


def execute(run: Run, device: torch.device, force: bool = False) -> Result:
    """Return the run's result, after doing whatever is left. With `force`, it starts afresh."""
    if force or not run.finished:
        run.data.check()
        with seeded(run.config.seed):
            model = run.untrained(device)
            with exclusive(run.folder):
                if force:
                    run.clear()
                if not run.finished:  # Another process may have finished it in the meantime.
                    run.config.write(run.folder)
                    keep_copies(run.config.codes(), run.folder)
                    trains = has_something_to_train(model.model)
                    return _train_and_score(run, model) if trains else _only_score(run, model)
    notice(f"{run.title}: already done (--force repeats it).")
    return rescore(run, device) if has_work(run) else Result.read(run.folder)


def _only_score(run: Run, model: ScoredModel) -> Result:
    notice(f"{run.title}: it has nothing to train. Scoring, into {run.folder}")
    save_weights(model.model, run.folder)
    scores, cost = score(model, run.data, run.config, run.folder), run.cost(model.model)
    cost.hardware = machine.hardware(model.device)
    return write_result(run.config, run.data, cost, scores, run.folder)


def _train_and_score(run: Run, model: ScoredModel) -> Result:
    config, folder = run.config, run.folder
    notice(f"{run.title}: {config.training.steps:,} steps, into {folder}")
    if reasons := run.departures():
        notice(f"It will not be standard: {'; '.join(reasons)}.")

    try:
        state = train(model, config, run.data, folder)
    except Diverged as diverged:
        notice(f"Diverged by step {diverged.state.step:,}. A lower `--set lr=…` may help.")
        state, scores = diverged.state, None
    else:
        save_weights(model.model, folder)
        notice(f"Trained in {duration(state.seconds)}. Scoring.")
        scores = score(model, run.data, config, folder)

    cost = run.cost(model.model)
    cost.training_seconds, cost.compiled = state.seconds, state.compiled
    cost.hardware = machine.hardware(model.device)
    cost.precision = machine.precision(config.training, model.device)
    result = write_result(config, run.data, cost, scores, folder)
    if scores:
        (folder / CHECKPOINT).unlink()
    return result
