"""Each score is tried on a model whose answer is known, and on models that must fail."""

import math

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler
from torch.nn import functional as F

from seqsym.generators.catalog import load_data, load_recipe
from seqsym.generators.data import Locations
from seqsym.generators.fixed_point import ONE
from seqsym.generators.mnist import MnistGenerator
from seqsym.generators.recipe import SPLITS, Split
from seqsym.scores.blocks import only_blocks
from seqsym.scores.model import ScoredModel
from seqsym.scores.ridge import PENALTIES, ridge
from seqsym.scores.suite import score_model

SKEW = torch.eye(7).double() + 0.3 * torch.randn(7, 7, generator=torch.Generator().manual_seed(1))


def spell(angle, hue, label):
    """Return a frame of six numbers that gives its own state away, exactly."""
    angle, hue = angle % ONE, hue % ONE
    pixels = [angle // 256, angle % 256, hue // 256, hue % 256, label.expand_as(hue), 0 * hue]
    return torch.stack(pixels, dim=-1).unflatten(-1, (1, 2, 3))


def state(frames):
    pixels = (frames.movedim(-3, -1).flatten(-3) * 255).round().long().unbind(-1)
    return pixels[0] * 256 + pixels[1], pixels[2] * 256 + pixels[3], pixels[4]


class Spelled(MnistGenerator):
    frame_shape = (1, 2, 3)

    def render(self, factors, device="cpu"):
        angle, hue = (torch.from_numpy(factors.states(n, self.length)) for n in ("angle", "hue"))
        return spell(angle, hue, torch.from_numpy(factors.label)[:, None]).byte()


@pytest.fixture(scope="module")
def scored():
    data = load_data(load_recipe("mnist-spin", {"digits": "all"}), Locations("sample"))
    kinds = SPLITS | {"laws": Split("laws", "test"), "blocks": Split("blocks", "train")}
    splits = {
        name: Spelled(data, split, 0, 5, 400) for name, split in kinds.items() if not split.unseen
    }
    splits["retrieval"] = Spelled(data, SPLITS["test"], 0, 5, 256)
    for split in splits.values():
        split.sources = data.sources
    return lambda model: score_model(
        ScoredModel(model, "model", 2, torch.device("cpu")), splits.get
    )


class Exact:
    """This is a true representation: M turns by the angle, by twice the angle, and by the hue."""

    def __init__(self, basis=None):
        self.basis = torch.eye(7).double() if basis is None else basis

    def representation(self, angle, hue):
        matrices = torch.eye(7).double().repeat(len(angle), 1, 1)
        for row, steps in ((0, angle), (2, 2 * angle), (4, hue)):
            cos, sin = (wave(steps.double() * 2 * math.pi / ONE) for wave in (torch.cos, torch.sin))
            block = torch.stack([cos, -sin, sin, cos], 1).view(-1, 2, 2)
            matrices[:, row : row + 2, row : row + 2] = block
        return self.basis @ matrices @ self.basis.inverse()

    def features(self, frame):
        return F.one_hot(state(frame)[2], 10).float()

    def transition(self, context):
        angle, hue, _ = state(context)
        return self.representation(angle.diff()[:, -1], hue.diff()[:, -1])

    def rollout(self, frame, moves, steps):
        plain, (*starts, label) = self.basis.inverse() @ moves @ self.basis, state(frame)
        turns = (torch.atan2(plain[:, n + 1, n], plain[:, n, n]) / (2 * math.pi) for n in (0, 4))
        path = (
            start[:, None] + (turn * ONE).round().long()[:, None] * torch.arange(1, steps + 1)
            for start, turn in zip(starts, turns, strict=True)
        )
        return spell(*path, label[:, None]).movedim(-1, -3).float() / 255


class Entangled(Exact):
    """This model predicts as well, but its M is right only for its own sequence's last frame."""

    def features(self, frame):
        return torch.rand(len(frame), 10)

    def transition(self, context):
        angle, hue, _ = state(context)
        return self.representation(2 * angle[:, 1] - angle[:, 0], 2 * hue[:, 1] - hue[:, 0])

    def rollout(self, frame, moves, steps):
        return super().rollout(
            frame, moves @ self.representation(*state(frame)[:2]).inverse(), steps
        )


class Remembers(Exact):
    """This model ignores the transition that it is given wherever it has seen the frame's own."""

    def __init__(self):
        super().__init__()
        self.seen = {}

    def transition(self, context):
        own = super().transition(context)
        self.seen.update(zip(map(str, context[:, -1].tolist()), own, strict=True))
        return torch.eye(7).double().expand_as(own)

    def rollout(self, frame, moves, steps):
        own = [self.seen.get(str(f), given) for f, given in zip(frame.tolist(), moves, strict=True)]
        return super().rollout(frame, torch.stack(own), steps)


def test_a_true_representation_is_perfect(scored):
    found = scored(Exact())
    test, probes = found.metrics["test"], found.metrics["probe-test"]
    assert test["prediction_error"] == test["equivariance_error"] == [0, 0, 0]
    assert found.metrics["long"] == {"prediction_error": [0, 0, 0]}
    assert min(test["unrelated_error"]) > 0.3
    assert max(test["orthogonality"], test["transition_distance"]) < 1e-12
    assert np.max(found.maps["transition_distance"]) < 1e-12
    laws = dict.fromkeys(("composition", "inverse", "orbit", "spectrum"), 0)
    assert found.metrics["laws"] == pytest.approx(laws, abs=1e-9)
    motion = probes["transition_probe"]
    assert motion["factors"] == pytest.approx({"angle": 0, "hue": 0}, abs=1e-4)
    assert (motion["features"], probes["class_probe"]) == (49, {"accuracy": 1, "features": 10})


def test_a_model_that_only_predicts_fails_all_else(scored):
    metrics = scored(Entangled()).metrics
    test, probes = metrics["test"], metrics["probe-test"]
    assert test["prediction_error"] == [0, 0, 0]
    assert test["equivariance_error"] == pytest.approx(test["unrelated_error"], rel=0.15)
    assert test["transition_distance"] == pytest.approx(1, abs=0.15)
    assert min(metrics["laws"].values()) > 0.6
    assert probes["transition_probe"]["mean"] > 0.95
    assert probes["class_probe"]["accuracy"] < 0.2


def test_blocks_are_found_and_matched_to_factors_in_a_skewed_basis(scored):
    model = Exact(SKEW)
    found = scored(model)
    blocks, loss = found.metrics["blocks"]["found"], found.metrics["blocks"]["block_loss"]
    assert sorted((len(block["rows"]), block["factors"]) for block in blocks) == [
        (1, []),
        (2, ["angle"]),
        (2, ["angle"]),
        (2, ["hue"]),
    ]
    assert loss["after"] < 3 < 4 < loss["before"]
    assert found.metrics["test"]["orthogonality"] > 1

    angle, hue = torch.tensor([[5000], [9000]])
    kept = [block["rows"] for block in blocks if block["factors"] == ["hue"]]
    change = torch.tensor(found.maps["change_of_basis"])
    alone = only_blocks(model.representation(angle, hue), change, kept)
    torch.testing.assert_close(alone, model.representation(0 * angle, hue), atol=1e-3, rtol=0)


def test_remembering_a_sequences_own_transition_gains_nothing(scored, capsys):
    test = scored(Remembers()).metrics["test"]
    assert test["prediction_error"] == [0, 0, 0]
    assert test["equivariance_error"] == test["unrelated_error"]
    assert min(test["equivariance_error"]) > 0.3
    assert "two answers" in capsys.readouterr().err


def test_a_constant_matrix_obeys_no_law(scored):
    class Still:
        def transition(self, context):
            return 2 * torch.eye(3).expand(len(context), 3, 3)

    metrics = scored(Still()).metrics
    assert metrics["test"] == {"orthogonality": 27}
    assert metrics["laws"] == {"composition": 1, "inverse": 1}
    assert metrics["probe-test"]["transition_probe"]["mean"] >= 1


def test_a_model_is_never_shown_partners_together_nor_the_future(scored):
    class Watchful(Exact):
        def transition(self, context):
            assert context.untyped_storage().nbytes() == context.nbytes
            moves = super().transition(context)
            # The blocks are also tried on still sequences, which all have the same transition.
            moving = (moves[1:] != torch.eye(7)).any((1, 2))
            side_by_side.append(((moves[1:] == moves[:-1]).all((1, 2)) & moving).float().mean())
            return moves

    side_by_side = []
    scored(Watchful())
    assert max(side_by_side) < 0.02


def test_without_a_matrix_the_probe_reads_the_context_latents(scored):
    class Latents:
        def features(self, frame):
            return torch.stack(state(frame)[1:], dim=1).float()

    metrics = scored(Latents()).metrics
    assert set(metrics) == {"probe-test", "val"}
    assert metrics["probe-test"]["transition_probe"]["features"] == 4


@pytest.mark.parametrize("form", ["signed speed", "cosine and sine"])
def test_a_transition_that_is_no_matrix_is_probed_even_beside_features(scored, form):
    class Speeds(Exact):
        rollout = None

        def transition(self, context):
            steps = torch.stack([part.diff()[:, -1] for part in state(context)[:2]], dim=1)
            turns = ((steps / ONE + 0.5) % 1 - 0.5) * 2 * math.pi
            return turns if form == "signed speed" else torch.cat([turns.cos(), turns.sin()], 1)

    probe = scored(Speeds()).metrics["probe-test"]["transition_probe"]
    assert probe["factors"] == pytest.approx({"angle": 0, "hue": 0}, abs=1e-4)
    assert (probe["features"], probe["definition"]) == (2 if form == "signed speed" else 4, 2)


def test_numbers_that_are_not_finite_become_nothing(scored):
    class Broken(Exact):
        def transition(self, context):
            return super().transition(context) * math.nan

        def rollout(self, frame, moves, steps):
            return frame[:, None].repeat(1, steps, 1, 1, 1) * math.nan

    metrics = scored(Broken()).metrics
    assert metrics["test"]["prediction_error"] == [None] * 3
    assert set(metrics["probe-test"]) == {"class_probe"}


def test_retrieval_is_perfect_for_an_oracle_and_chance_for_a_factor_that_is_not_learnt(scored):
    class ColourOnly(Exact):
        def transition(self, context):
            angle, hue, _ = state(context)
            return self.representation(0 * angle[:, 0], hue.diff()[:, -1])

    exact, partial = (scored(model()).metrics["test"] for model in (Exact, ColourOnly))
    assert exact["retrieval"] == {"angle": 1, "hue": 1}
    assert exact["retrieval_chance"] == pytest.approx({"angle": 0.2113, "hue": 0.2113}, abs=1e-4)
    assert partial["retrieval"] == pytest.approx({"angle": 0.21, "hue": 1}, abs=0.04)


def test_candidates_that_tie_share_their_ranks(scored):
    class Blind(Exact):
        def rollout(self, frame, moves, steps):
            """Every frame is equally far from this one, in float32."""
            return torch.full_like(super().rollout(frame, moves, steps), 1e12)

    test = scored(Blind()).metrics["test"]
    assert test["retrieval"] == pytest.approx(test["retrieval_chance"])


def test_no_call_takes_more_frames_than_training_leaves_room_for():
    class Counting:
        def predict(self, context, steps):
            sizes.append(len(context) * (context.shape[1] + steps))
            return context[:, -1:].repeat(1, steps, 1, 1, 1)

    sizes, context = [], torch.rand(67, 2, 1, 2, 2)
    model = ScoredModel(Counting(), "model", 2, torch.device("cpu"), most_frames=192)
    assert model.predict(context, 8)[:, 7].equal(context[:, 1])
    assert (max(sizes) <= 192, sum(sizes)) == (True, 670)


@pytest.mark.parametrize(("rows", "columns"), [(300, 40), (30, 90), (2500, 600)])
def test_our_ridge_is_scikit_learns(rows, columns):
    random = np.random.default_rng(0)
    features = (5 + random.normal(size=(rows, columns)) * random.uniform(0, 3, columns)).astype("f")
    features[:, 0] = 7
    noise = random.normal(size=(rows, 3)) * [0.01, 3, 100]
    targets, standard = (
        features[:, 1:4] + noise,
        StandardScaler().fit_transform(features.astype(float)),
    )
    weights, offset, _ = ridge(features, targets, torch.device("cpu"))
    cut = round(0.8 * rows)
    for target, guess in zip(targets.T, (features @ weights + offset).T, strict=True):
        fits = [Ridge(penalty).fit(standard[:cut], target[:cut]) for penalty in PENALTIES]
        best = min(
            fits, key=lambda fit: np.square(fit.predict(standard[cut:]) - target[cut:]).sum()
        )
        assert guess == pytest.approx(best.fit(standard, target).predict(standard), abs=1e-6)
