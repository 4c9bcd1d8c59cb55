"""A user's program, written against the first release from what its docs offered.

It is run in an empty folder, and checks its own results.
"""

import numpy as np
import torch
from torch.utils.data import DataLoader

import seqsym
from seqsym.baselines.method import frame_error
from seqsym.baselines.msp import MSP
from seqsym.generators.catalog import FAMILIES, Family
from seqsym.generators.data import Data
from seqsym.generators.recipe import Recipe
from seqsym.generators.sequences import Factors, Generator

COUNTS = {"test": 8, "val": 8, "long": 4, "blocks": 8, "probe-train": 20, "probe-test": 10}
TINY = {f"counts.{split}": count for split, count in COUNTS.items()}


class NormalisedMSP(MSP):
    presets = {"quick": {"steps": 2, "lr": 5e-4}}  # noqa: RUF012

    def encode(self, frames):
        latents = self.encoder(frames).unflatten(-1, (self.m, self.a)).mT
        return 32 * latents / latents.norm(dim=(-2, -1), keepdim=True)

    def fit(self, latents):
        torch.view_as_complex(latents[..., :2].contiguous())  # which bfloat16 would refuse
        return super().fit(latents)


class Extrapolate:
    def transition(self, context):
        return context[:, -1] - context[:, -2]

    def rollout(self, frame, moves, steps):
        return np.stack([frame + t * moves for t in range(1, steps + 1)], axis=1).clip(0, 1)


class FadeRecipe(Recipe):
    FRAME = (8, 8, 1)


class FadeGenerator(Generator):
    frame_shape = (8, 8, 1)
    units = {"grey": 1.0}  # noqa: RUF012

    def draw(self, indices):
        own, shared = self.draws(indices)
        start, velocity = own.between("start", 100, 150), shared.between("velocity", -4, 4)
        none = 0 * start
        return Factors(none, none, {"grey": start}, {"grey": velocity}, {"grey": none})

    def render(self, factors, device="cpu"):
        grey = torch.from_numpy(factors.states("grey", self.length)).to(device, torch.uint8)
        return grey[..., None, None, None].repeat(1, 1, 8, 8, 1)


class FadeData(Data):
    sources = {}  # noqa: RUF012

    @classmethod
    def load(cls, recipe, locations):
        data = cls()
        data.recipe = recipe
        return data

    def generator(self, split, seed, length, count):
        return FadeGenerator(split, seed, length, count)


def main():
    data = seqsym.dataset("mnist-bg", split="train", digits="4", seed=0, source="sample")
    batch = data.batch(range(4), device="cpu")
    assert batch.frames.shape == (4, 3, 32, 32, 3)
    assert batch.labels()[3]["velocity"]["angle"] == batch.velocity["angle"][3]
    assert next(iter(DataLoader(data, batch_size=4))).frames.equal(batch.frames)

    (result,) = seqsym.run(NormalisedMSP, dataset="mnist-spin", tier="quick", settings=TINY)
    model = seqsym.load(result.folder)
    frames = seqsym.dataset("mnist-spin", "test", source="sample").batch(range(8)).frames
    frames = frames.movedim(-1, 2) / 255
    error = frame_error(model.predict(frames[:, :2], steps=1), frames[:, 2:3]).mean().item()
    assert abs(error - result.metrics["test"]["prediction_error"][0]) < 0.01
    moves = model.transition(frames[:, :2])
    assert model.rollout(frames[:, 1], moves, steps=2).shape == (8, 2, 3, 32, 32)
    assert seqsym.block_diagonalize(moves[:, :3, :3]).change_of_basis.shape == (3, 3)

    FAMILIES["fade"] = Family(FadeRecipe, FadeData)
    with open("fade.toml", "w") as file:  # noqa: PTH123
        file.write("family = 'fade'\ncontext = 2\npredicted = 1\nlengths = {test = 4, long = 6}")
    options = {"tier": "quick", "training_sequences": 0, "settings": TINY}
    result = seqsym.evaluate(Extrapolate(), dataset="fade.toml", **options)
    assert max(result.metrics["test"]["equivariance_error"]) < 1e-6
    print("All of it works.")


if __name__ == "__main__":
    main()
