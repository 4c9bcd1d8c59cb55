"""The checks of a method, which find a fault in a user's code before any training starts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import Tensor, nn

from seqsym.baselines.method import can, start_training, total
from seqsym.baselines.predictor import Predictor
from seqsym.bench import scale
from seqsym.bench.checkpoint import (
    WEIGHTS,
    Progress,
    load_checkpoint,
    load_model,
    read_weights,
    save_checkpoint,
    save_weights,
)
from seqsym.bench.cost import built, check_disk_for
from seqsym.bench.data import RunData
from seqsym.bench.optimizer import plain_attributes
from seqsym.bench.run import Run, has_something_to_train
from seqsym.bench.step import Stepper
from seqsym.bench.stream import inputs
from seqsym.errors import SeqsymError
from seqsym.generators.actions import NO_ACTIONS
from seqsym.global_state import as_set_by
from seqsym.plugins import explained, keep_copies
from seqsym.scores.model import ScoredModel, described, fits, restoring, scoring, seeded

TRIAL_SEQUENCES = 5
"""No other axis has this size, so that two swapped axes are noticed."""
TRAINED_TOLERANCE = 1e-2
"""Loading a trained model may change its outputs by this share, since rounding differs between
memory layouts and between CPUs."""


def check_runs(runs: Sequence[Run], device: torch.device, at_once: int = 1) -> None:
    """Check each kind of model that has a user's code in it, and that the disk has room for all."""
    left = [run for run in runs if not run.finished]
    _sweeps_have_a_score(left)
    for run in {run.kind: run for run in left if run.config.has_own_code}.values():
        check_run(run, device)
    keep_copies({code for run in left for code in run.config.codes()}, run=None)
    check_disk_for(left, at_once)


def check_run(run: Run, device: torch.device) -> None:
    """Make every check of the run's method, on models that are then thrown away."""
    with seeded(0):
        check_calls(_untrained(run, device), run.data)
    with TemporaryDirectory() as scratch, seeded(0):
        scored, folder = _untrained(run, device), Path(scratch)
        with as_set_by(scored.model):
            if has_something_to_train(scored.model):
                _trains(scored, run, folder)
            else:
                _hides_no_layers(scored.model, scored.name)
                _is_scored_as_saved(
                    replace(scored, model=start_training(scored.model)), run, folder
                )


def check_calls(model: ScoredModel, data: RunData) -> None:
    """Make the checks that apply to a trained model too, which are those of what scoring calls."""
    _has_something_to_score(model)
    if model.can("act") and not data.actions:
        raise SeqsymError(f"{model.name} has act(), but {NO_ACTIONS}.")
    frames, *actions = _trial_inputs(model, data)
    with scoring(model.model):
        answers = _answers(model, data.lengths(), frames, *actions)
    for call in answers.keys() & {"act", "predict", "rollout"}:
        scale.check_frames(f"{model.name}.{call}()", answers[call][:, 0], frames[:, model.context])


def check_trained(trained: ScoredModel, run: Run, progress: Progress) -> None:
    """Refuse the faults that show only once training has ended and the weights are saved."""
    model = trained.model
    if not any(point.get("lr") for point in progress.log):
        untrained = _untrained(run, trained.device).model
        if all(map(torch.allclose, model.parameters(), untrained.parameters())):
            raise SeqsymError(
                f"{trained.name} has learnt nothing, since its rate was 0 throughout. Step its "
                "scheduler in a hook, or return it, as in `return optimizer, scheduler`."
            )
    with as_set_by(model):
        model.load_state_dict(read_weights(run.folder / WEIGHTS))
        _loads_alike(trained, run, run.folder, TRAINED_TOLERANCE)


def check_resumed(model: ScoredModel, data: RunData, progress: Progress) -> None:
    """Refuse to go on from a checkpoint that lacks some of what the model had learnt."""
    if saved := progress.answers.get(model.device.type):
        _are_alike(model.name, saved, trial_answers(model, data), TRAINED_TOLERANCE)


def trial_answers(scored: ScoredModel, data: RunData) -> dict[str, Tensor]:
    """Return a model's answers for a few sequences, and leave its tensors exactly as they were."""
    model = scored.model
    with restoring([*model.parameters(), *model.buffers()]), scoring(model):
        answers = _answers(scored, (), *_trial_inputs(scored, data, step=1))
        return {call: answer.to("cpu", copy=True) for call, answer in answers.items()}


def _untrained(run: Run, device: torch.device) -> ScoredModel:
    with seeded(run.config.seed):
        return replace(run.untrained(device), most_frames=None)


def _trial_inputs(model: ScoredModel, data: RunData, step: int = 0) -> tuple[Tensor, ...]:
    steps = range(step, step + 1)
    return next(inputs(data, 0, TRIAL_SEQUENCES, steps, model.device, model.can("act")))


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


def _answers(
    model: ScoredModel, lengths: Sequence[int], frames: Tensor, *actions: Tensor
) -> dict[str, Tensor]:
    """Make each call as scoring will, on splits of these lengths, and return its last answer.

    `ScoredModel` checks the shape of every answer.
    """
    context, last, found = model.shown(frames), model.last_shown(frames), {}
    if model.can("features"):
        found["features"] = model.features(last)
    if model.can("transition"):
        found["transition"] = moves = model.transition(context)
        model.matrices_in(moves)
    if model.can("features") and model.can("move_features"):
        found["move_features"] = model.move_features(found["features"], moves)
    for steps in dict.fromkeys([2, 1, *(length - model.context for length in lengths)]):
        if actions:
            following = actions[0][:, model.context - 1, None].repeat(1, steps, 1)
            found["act"] = model.rollout(last, following, steps)
        if model.can("rollout"):
            found["rollout"] = model.rollout(last, moves, steps)
        if model.can("predict"):
            found["predict"] = model.predict(context, steps)
    if lengths and getattr(model.model, "any_context", False):
        model.matrices(frames[:, torch.arange(lengths[0]) % frames.shape[1]])
    return found


def _trains(scored: ScoredModel, run: Run, folder: Path) -> None:
    """Take training's first steps and begin its last, and save and load all as training does."""
    model, name = scored.model, scored.name
    _has_a_loss(model, name)
    plain = {"compile": False, "accumulate": 1, "schedule": "constant", "precision": "float32"}
    training = run.config.training.model_copy(update=plain)
    stepper = _CheckedStepper(start_training(model), training)
    frames, *actions = given = _trial_inputs(scored, run.data)
    with explained(f"The first step of {name}"), torch.enable_grad():
        for step in range(min(2, training.steps)):  # A warm-up's first step moves nothing.
            stepper(frames, step, *actions)
        if can(model, "before_step"):
            model.before_step(1 - 1 / training.steps)
        stepper.gradients(frames, False, *actions)
        _trains_what_has_a_gradient(stepper, name)
        _loss_uses_the_background_path(model, name)
        scale.check_loss(name, model, scored.context, given)
    _steps_its_scheduler(stepper, name)

    save_checkpoint(folder, stepper, Progress())
    resumed = start_training(_untrained(run, scored.device).model)
    load_checkpoint(folder, Stepper(resumed, training))
    with stepper.scored_weights():
        _is_scored_as_saved(scored, run, folder)


class _CheckedStepper(Stepper):
    """Checks each loss before its backward pass, and notes the tensors that it reaches."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.leaves: list[set[Tensor]] = []
        self.offered = set(self.model.parameters())

    def loss(self, call: str, batch: Tensor, *given: Tensor) -> Any:
        name = f"{type(self.model).__name__}.{call}()"
        with explained(name):
            loss = super().loss(call, batch, *given)
        _is_a_scalar_with_a_gradient(loss, name)
        self.leaves.append(set(_leaves(total(loss))))
        return loss


def _has_a_loss(model: Any, name: str) -> None:
    """A model with parameters that are not frozen needs a loss to train them on."""
    if not can(model, "loss"):
        raise SeqsymError(
            f"{name} has no loss() to train on. Add one, or freeze its parameters with "
            "`requires_grad_(False)` to have it scored as it is."
        )


def _is_a_scalar_with_a_gradient(loss: Any, call: str) -> None:
    terms: Mapping[Any, Any] = loss if isinstance(loss, Mapping) and loss else {"": loss}
    for term, value in terms.items():
        if not (isinstance(term, str) and fits(value, ())) or value.is_complex():
            named = f" for {term!r}" if term != "" else ""
            raise SeqsymError(
                f"{call} must give a scalar, not {described(value)}{named}. "
                "That is a real tensor with no axes, or a dict of those by their names."
            )
    if not total(loss).requires_grad:
        raise SeqsymError(f"{call} has no gradient. Is something detached?")


def _leaves(loss: Tensor) -> Iterator[Tensor]:
    """Yield the tensors in which a loss's backward pass would leave a gradient."""
    waiting, seen = [loss.grad_fn], set[object]([None])
    while waiting:
        if (node := waiting.pop()) not in seen:
            seen.add(node)
            waiting += [following for following, _ in node.next_functions]  # type: ignore[union-attr]
            if hasattr(node, "variable"):
                yield node.variable  # type: ignore[union-attr]


def _trains_what_has_a_gradient(stepper: _CheckedStepper, name: str) -> None:
    """A loss may take the gradient of a passing tensor. Any other must be one of the parameters
    that the optimiser was made from, even if a method's own leaves it out.
    """
    first, *_, second = stepper.leaves
    lasting = (first & second) | {leaf for leaf in first | second if isinstance(leaf, nn.Parameter)}
    names = {parameter: key for key, parameter in stepper.model.named_parameters()}
    if strays := lasting - names.keys():
        raise _hidden(name, _holder(stepper.model, strays) or "a layer that it does not keep")
    groups = (g for part in stepper.parts().values() for g in getattr(part, "param_groups", ()))
    if late := lasting - stepper.offered - {held for group in groups for held in group["params"]}:
        raise SeqsymError(
            f"{name}'s {min(names[parameter] for parameter in late)} is made after the optimiser, "
            "and so would not be trained. Make it in the constructor, or as a lazy module."
        )


def _hides_no_layers(model: nn.Module, name: str) -> None:
    """A model with a loss only seems to have nothing to train, if all its layers are in lists."""
    if can(model, "loss") and (holder := _holder(model)):
        raise _hidden(name, holder)


def _holder(model: nn.Module, tensors: set[Tensor] | None = None) -> str | None:
    """Name a plain attribute that holds one of these tensors, or any that takes a gradient."""
    for key, value in plain_attributes(model):
        for held in value.parameters() if isinstance(value, nn.Module) else [value]:
            if isinstance(held, Tensor) and held.requires_grad and held in (tensors or {held}):
                return key
    return None


def _hidden(name: str, holder: str) -> SeqsymError:
    return SeqsymError(
        f"{name}'s loss uses {holder}, which is not among its parameters, and so would be neither "
        "trained nor saved. Keep layers in an nn.ModuleList or nn.ModuleDict, and tensors as "
        "nn.Parameter; or freeze it with `requires_grad_(False)`."
    )


def _loss_uses_the_background_path(model: Any, name: str) -> None:
    """A path that has no gradient after the loss's backward pass would be scored untrained."""
    path = model.background_path if isinstance(model, Predictor) else None
    if path and path.opacity.requires_grad and path.opacity.grad is None:
        raise SeqsymError(
            f"{name}.loss() never lays its frames on the background, as its predictions do. "
            "Use `decode_over` for `decode`, or `--set background=false`."
        )


def _steps_its_scheduler(stepper: Stepper, name: str) -> None:
    """A scheduler that nothing advances would hold its first rate, which may be zero."""
    optimization = stepper.optimization
    if optimization.scheduler or "initial_lr" not in optimization.optimizer.param_groups[0]:
        return
    is_kept = any(hasattr(part, "optimizer") for part in optimization.parts().values())
    if not (is_kept and any(can(stepper.model, hook) for hook in ("before_step", "after_step"))):
        raise SeqsymError(
            f"{name}.optimizer() makes a scheduler that seqsym can neither step nor save. "
            "Return it too, as in `return optimizer, scheduler`."
        )


def _is_scored_as_saved(scored: ScoredModel, run: Run, folder: Path) -> None:
    """A model that is loaded from its weights must answer as the one that saved them."""
    save_weights(scored.model, folder)
    _loads_alike(scored, run, folder, tolerance=1e-4)


def _loads_alike(scored: ScoredModel, run: Run, folder: Path, tolerance: float) -> None:
    config = run.config
    loaded = load_model(run.method, config.task, config.options, folder / WEIGHTS, config.seed)
    with scoring(scored.model):
        lost = _differences(scored.model, loaded)
    before = trial_answers(scored, run.data)
    after = trial_answers(replace(scored, model=loaded.to(scored.device)), run.data)
    _are_alike(scored.name, before, after, tolerance, lost)


def _are_alike(
    name: str,
    before: Mapping[str, Tensor],
    after: Mapping[str, Tensor],
    tolerance: float,
    lost: Sequence[str] = (),
) -> None:
    for call, answer in before.items():
        was, now = (x if x.is_complex() else x.double() for x in (answer, after[call]))
        if was.shape != now.shape or (was - now).norm() > tolerance * was.norm():
            raise SeqsymError(
                f"{name}.{call}() gives other answers once it is saved and loaded. "
                f"Its state_dict() leaves out {', '.join(lost[:3]) or 'some of its state'}. "
                "Keep all that training changes in parameters, or with `register_buffer`."
            )


def _differences(trained: nn.Module, loaded: nn.Module) -> list[str]:
    """Name the plain attributes and the buffers that two models do not share."""
    ours, theirs = (dict([*plain_attributes(m), *m.named_buffers()]) for m in (trained, loaded))

    def differs(one: Any, other: Any) -> bool:
        if isinstance(one, Tensor):
            return not (isinstance(other, Tensor) and one.cpu().equal(other.cpu()))
        return isinstance(one, torch.Generator) or (isinstance(one, int | float) and one != other)

    return [key for key, value in ours.items() if differs(value, theirs.get(key))]
