"""Takes one run from wherever it has got to, through training and scoring, to its result."""

import torch

from seqsym.baselines.method import start_training
from seqsym.bench import machine
from seqsym.bench.check import check_calls, check_trained
from seqsym.bench.checkpoint import Progress, checkpoints, save_weights
from seqsym.bench.config import Config
from seqsym.bench.optimizer import OwnSchedule
from seqsym.bench.rescore import rescore
from seqsym.bench.result import Cost, Result
from seqsym.bench.run import Run, has_something_to_train
from seqsym.bench.scoring import score, write_result
from seqsym.bench.train import Diverged, train
from seqsym.console import duration, notice
from seqsym.files import exclusive
from seqsym.plugins import keep_copies
from seqsym.scores.model import ScoredModel, seeded
from seqsym.scores.score import Scores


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
    save_weights(start_training(model.model), run.folder)
    scores = _scores_of_saved_weights(run, model.device)
    return write_result(run.config, run.data, _cost(run, model), scores, run.folder)


def _train_and_score(run: Run, model: ScoredModel) -> Result:
    config, folder = run.config, run.folder
    notice(f"{run.title}: {config.training.steps:,} steps, into {folder}")
    if reasons := run.departures():
        notice(f"It will not be standard: {'; '.join(reasons)}.")

    try:
        model, state = _trained(run, model)
    except Diverged as diverged:
        notice(f"Diverged by step {diverged.state.step:,}. A lower `--set lr=…` may help.")
        state, scores = diverged.state, None
    else:
        notice(f"Trained in {duration(state.seconds)}. Scoring.")
        if run.config.has_own_code:
            check_trained(model, run, state)
        scores = _scores_of_saved_weights(run, model.device)

    cost = _cost(run, model)
    cost.training_seconds, cost.compiled = state.seconds, state.compiled
    cost.precision = machine.precision(config.training, model.device)
    config = _unscheduled(config) if state.own_schedule else config
    result = write_result(config, run.data, cost, scores, folder)
    for path in checkpoints(folder) if scores else ():
        path.unlink()
    return result


def _trained(run: Run, model: ScoredModel) -> tuple[ScoredModel, Progress]:
    """Train the model, or else a new one if it turns out to set its own learning rate."""
    try:
        return model, train(model, run.config, run.data, run.folder)
    except OwnSchedule:
        notice(
            f"{run.config.method} sets its own learning rate, so it starts again without the "
            "preset's schedule. `--set schedule=constant` says so from the start."
        )
    run.clear()
    with seeded(run.config.seed):
        model = run.untrained(model.device)
        return model, train(model, _unscheduled(run.config), run.data, run.folder)


def _unscheduled(config: Config) -> Config:
    training = config.training.model_copy(update={"schedule": "constant"})
    return config.model_copy(update={"training": training})


def _scores_of_saved_weights(run: Run, device: torch.device) -> Scores:
    model = run.trained(device)
    if run.config.has_own_code:
        check_calls(model, run.data)
    return score(model, run.data, run.config, run.folder)


def _cost(run: Run, model: ScoredModel) -> Cost:
    return run.cost(model.model).model_copy(update={"hardware": machine.hardware(model.device)})
