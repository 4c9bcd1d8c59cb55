"""The checks of a method, which find a fault in a user's code before any training starts."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from seqsym.baselines.method import can
from seqsym.baselines.predictor import Predictor
from seqsym.bench.cost import built, check_disk_for
from seqsym.bench.data import RunData
from seqsym.bench.run import Run, has_something_to_train
from seqsym.bench.step import total
from seqsym.bench.stream import inputs
from seqsym.console import notice
from seqsym.errors import SeqsymError
from seqsym.generators.actions import NO_ACTIONS
from seqsym.plugins import explained, keep_copies
from seqsym.scores.model import ScoredModel, described, fits, scoring, seeded

TRIAL_SEQUENCES = 5
"""No other axis has this size, so that two swapped axes are noticed."""


def check_runs(runs: Sequence[Run], device: torch.device, at_once: int = 1) -> None:
    """Check each kind of model that has a user's code in it, and that the disk has room for all."""
    left = [run for run in runs if not run.finished]
    _sweeps_have_a_score(left)
    for run in {run.kind: run for run in left if run.method.code or run.method.network}.values():
        check_run(run, device)
    keep_copies({code for run in left for code in run.config.codes()}, run=None)
    check_disk_for(left, at_once)


def check_run(run: Run, device: torch.device) -> None:
    """Make every check of the run's method, on a model that is then thrown away."""
    name = run.method.name
    with seeded(0):
        # An untrained model's frames have no scale yet, so they get no warning about it.
        scored = replace(run.untrained(device), most_frames=None, warned=True)
        check_calls(scored, run.data)
        if not has_something_to_train(scored.model):
            return
        given = _trial_inputs(scored, run.data)
        _has_a_loss(scored.model, name)
        _loss_is_a_scalar_with_a_gradient(scored.model, name, "loss", given)
        _loss_uses_the_background_path(scored.model, name)
        if can(scored.model, "warmup_loss"):
            _loss_is_a_scalar_with_a_gradient(scored.model, name, "warmup_loss", given)
        _takes_a_step(scored.model, name)


def check_calls(model: ScoredModel, data: RunData) -> None:
    """Make the checks that apply to a trained model too, which are those of what scoring calls."""
    _has_something_to_score(model)
    if model.can("act") and not data.actions:
        raise SeqsymError(f"{model.name} has act(), but {NO_ACTIONS}.")
    with scoring(model.model):
        _answers_have_their_shapes(model, data.lengths(), *_trial_inputs(model, data))


def _trial_inputs(model: ScoredModel, data: RunData) -> tuple[Tensor, ...]:
    return next(inputs(data, 0, TRIAL_SEQUENCES, range(1), model.device, model.can("act")))


def _sweeps_have_a_score(runs: Sequence[Run]) -> None:
    """A sweep of a method's settings needs some score to compare them by."""
    tried: dict[tuple[str, str, int], list[Run]] = {}
    for run in (run for run in runs if not run.config.scores):
        key = run.method.name, run.config.data.identity(), run.config.seed
        tried.setdefault(key, []).append(run)
    for rivals in tried.values():
        if len(rivals) > 1 and (why := _why_no_score(rivals[0])):
            raise SeqsymError(f"This sweep would have no score. {why}")


def _why_no_score(run: Run) -> str | None:
    name, is_dev = run.method.name, run.config.dev
    if is_dev and run.data.split("val") is None:
        return "--dev scores only val, which these shards lack. Generate it, or give --source."
    if not is_dev and run.data.has_labels:
        return None
    model = ScoredModel(built(run), name, run.config.task.context, torch.device("cpu"))
    if model.draws_frames or model.needs_readout:
        return None
    if run.data.has_labels:
        return f"--dev scores only errors, which {name} cannot have. Omit it, to use the probes."
    return f"{name} draws no frames, and the data has no velocities or classes for the probes."


def _has_something_to_score(model: ScoredModel) -> None:
    """A model needs a call that some score asks for, and a transition if it applies one."""
    for call in ("rollout", "move_features"):
        if model.can(call) and not model.can("transition"):
            raise SeqsymError(
                f"{model.name} has {call}() but no transition() to give it moves. Add one."
            )
    if not any(map(model.can, ("predict", "transition", "features", "act"))):
        raise SeqsymError(
            f"{model.name} has nothing to score. Add predict(), transition() or features()."
        )


def _answers_have_their_shapes(
    model: ScoredModel, lengths: Sequence[int], frames: Tensor, *actions: Tensor
) -> None:
    """Each call is made as scoring will make it, on splits of these lengths.

    `ScoredModel` checks the shape of every answer.
    """
    context, last = model.shown(frames), model.last_shown(frames)
    features = model.features(last) if model.can("features") else None
    if model.can("transition"):
        model.matrices_in(moves := model.transition(context))
    if features is not None and model.can("move_features"):
        model.move_features(features, moves)
    for steps in dict.fromkeys([2, 1, *(length - model.context for length in lengths)]):
        if actions:
            model.rollout(last, actions[0][:, :1].repeat(1, steps, 1), steps)
        if model.can("rollout"):
            model.rollout(last, moves, steps)
        if model.can("predict"):
            model.predict(context, steps)
    if getattr(model.model, "any_context", False):
        model.matrices(frames[:, torch.arange(lengths[0]) % frames.shape[1]])


def _has_a_loss(model: Any, name: str) -> None:
    """A model with parameters that are not frozen needs a loss to train them on."""
    if not can(model, "loss"):
        raise SeqsymError(
            f"{name} has no loss() to train on. Add one, or freeze its parameters with "
            "`requires_grad_(False)` to have it scored as it is."
        )


def _loss_is_a_scalar_with_a_gradient(
    model: Any, name: str, call: str, given: Sequence[Tensor]
) -> None:
    """A loss is a real scalar or a dict of those, and its backward pass goes through."""
    with explained(f"{name}.{call}()"), torch.enable_grad():
        loss = getattr(model, call)(*given)
        terms: Mapping[Any, Any] = loss if isinstance(loss, Mapping) and loss else {"": loss}
        for term, value in terms.items():
            if not (isinstance(term, str) and fits(value, ())) or value.is_complex():
                named = f" for {term!r}" if term != "" else ""
                raise SeqsymError(
                    f"{name}.{call}() must give a scalar, not {described(value)}{named}. "
                    "That is a real tensor with no axes, or a dict of those by their names."
                )
        if not total(loss).requires_grad:
            raise SeqsymError(f"{name}.{call}() has no gradient. Is something detached?")
        total(loss).backward()


def _loss_uses_the_background_path(model: Any, name: str) -> None:
    """A path that has no gradient after the loss's backward pass would be scored untrained."""
    path = model.background_path if isinstance(model, Predictor) else None
    if path and path.opacity.grad is None:
        notice(
            f"Warning: {name}.loss() never lays its frames on the background, as its "
            "predictions do. Use `decode_over` for `decode`, or `--set background=false`."
        )


def _takes_a_step(model: Any, name: str) -> None:
    """A method's own hooks and `optimizer` work as training will call them."""
    if can(model, "before_step"):
        with explained(f"{name}.before_step(share)"):
            model.before_step(0.0)
    if can(model, "after_step"):
        with explained(f"{name}.after_step(step)"), torch.no_grad():
            model.after_step(0)
    if can(model, "optimizer"):
        with explained(f"{name}.optimizer()"):
            optimizer = model.optimizer(1e-3)
        if not isinstance(optimizer, torch.optim.Optimizer):
            raise SeqsymError(f"{name}.optimizer() must give one torch optimiser.")
        with explained(f"A step of {name}'s optimiser"):
            optimizer.step()
