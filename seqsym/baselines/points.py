"""A method for rotation in 3D, which lifts a frame to points and solves for how they turned."""

import math
from typing import Annotated, NamedTuple

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional as F

from seqsym.baselines.method import Method, Task, frame_error, in_float64
from seqsym.baselines.networks.layers import Activation, MixedPrecision

SIDE = 16
"""A frame is cut into SIDE × SIDE cells, and spans −1…1 across and down."""
KEYS, SCALARS, VECTORS = 12, 14, 4
"""A point has this many numbers to be matched by, and these features to be drawn from."""
DOME = 0.4
"""The points start on a dome of this height, which faces the camera."""
EMPTY = -6.0
"""This is added to the logits of a cell that shows only the backdrop."""


class Cloud(NamedTuple):
    """The N points of each of B frames."""

    places: Tensor
    """B × N × 3: across, down, and towards the camera."""
    keys: Tensor
    """B × N × KEYS unit vectors, which are alike for one spot of an object in two frames."""
    trust: Tensor
    """B × N logits of how much a point's match counts."""
    opacity: Tensor
    """B × N logits of how much a point shows."""
    scalars: Tensor
    """B × N × SCALARS features, which a rotation leaves as they are."""
    vectors: Tensor
    """B × N × VECTORS × 3 features, which turn with the point, as a surface's normal does."""
    backdrop: Tensor
    """B × C: the colour behind the object."""

    def turned(self, rotation: Tensor) -> "Cloud":
        vectors = (self.vectors.flatten(1, 2) @ rotation.mT).view_as(self.vectors)
        return self._replace(places=self.places @ rotation.mT, vectors=vectors)


class Points(Method):
    """For rotation in 3D: it lifts frames to points, and solves for their rotation.

    Depth, matches and drawing are all learnt, by predicting frames. The prior is that one rigid
    object turns about the middle of the frame, before a plain backdrop.

    Args:
        task: What the method is told about its dataset.
        channels: The width of the two U-Nets at their finest level.
        points: How many cells give a point. Those most like the backdrop give none.
        rounds: How often the points are matched, and the rotation is solved for.
    """

    declares = ("a prior of rigid rotation",)
    any_context = True
    centres: Tensor
    dome: Tensor
    reach: Tensor

    def __init__(
        self,
        task: Task,
        channels: PositiveInt = 32,
        points: Annotated[int, Field(ge=3, le=SIDE**2)] = 128,
        rounds: PositiveInt = 3,
    ) -> None:
        super().__init__(task)
        self.points, self.rounds, self.cell = points, rounds, math.ceil(task.size / SIDE)
        self.sizes = [3, KEYS, 1, 1, SCALARS, 3 * VECTORS]
        in_cell, splatted = task.channels * self.cell**2, SCALARS + 3 * VECTORS + 2
        self.encoder = MixedPrecision(_conv(in_cell + 2, channels), _UNet(channels, depth=2))
        self.head = nn.Linear(channels, sum(self.sizes))
        paint = nn.Conv2d(channels, in_cell, 3, padding=1)
        nn.init.constant_(paint.get_parameter("bias"), -2)
        self.decoder = MixedPrecision(
            _conv(splatted + task.channels, channels), _UNet(channels, depth=1), paint
        )
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        # Four constants of matching and drawing are each multiplied by a learnt factor, so that
        # training can tune them. A factor is kept as its logarithm, and so starts at 1.
        self.likeness, self.nearness, self.depth_weight, self.occlusion = (
            nn.Parameter(torch.zeros(1)) for _ in range(4)
        )
        centres = (2 * torch.arange(SIDE) + 1) / SIDE - 1
        x, y = torch.meshgrid(centres, centres, indexing="xy")
        dome = torch.stack([x, y, DOME * (1 - x * x - y * y).clamp(min=0)], dim=-1)
        self.register_buffer("centres", centres, persistent=False)
        self.register_buffer("dome", dome, persistent=False)
        self.register_buffer("reach", torch.tensor([0.1, 0.1, 0.5]), persistent=False)
        margin = SIDE * self.cell - task.size
        self.margins = (margin // 2, margin - margin // 2)

    def lift(self, frame: Tensor) -> Cloud:
        """Turn B × C × H × W frames into their points."""
        rim = [frame[..., 0, :], frame[..., -1, :], frame[..., 0], frame[..., -1]]
        backdrop = torch.cat(rim, dim=-1).quantile(0.5, dim=-1)
        figure = F.pad(frame - backdrop[..., None, None], 2 * self.margins)
        cells = F.pixel_unshuffle(figure, self.cell).permute(0, 2, 3, 1)
        across_and_down = self.dome[..., :2].expand(len(frame), -1, -1, -1)
        maps = self.encoder(torch.cat([cells, across_and_down], dim=-1).permute(0, 3, 1, 2))

        # A stable sort breaks ties alike on every device.
        ink, order = cells.abs().sum(-1).flatten(1).sort(descending=True, stable=True)
        kept, empty = order[:, : self.points], EMPTY * (ink[:, : self.points] == 0)
        hidden = maps.flatten(2).mT.gather(1, kept[..., None].expand(-1, -1, maps.shape[1]))
        shift, keys, trust, opacity, scalars, vectors = self.head(hidden).split(self.sizes, -1)
        return Cloud(
            self.dome.flatten(0, 1)[kept] + shift * self.reach,
            F.normalize(keys, dim=-1),
            trust[..., 0] + empty,
            opacity[..., 0] + empty,
            scalars,
            vectors.unflatten(-1, (VECTORS, 3)),
            backdrop,
        )

    def solve(self, clouds: list[Cloud]) -> Tensor:
        """Return the B × 3 × 3 rotations that best take each frame's points to the next frame's."""
        pairs = [(clouds[t], clouds[t + 1]) for t in range(len(clouds) - 1)]
        rotation: Tensor | None = None
        for done in range(self.rounds):
            matches = [self._match(*pair, rotation, done) for pair in pairs]
            start, end, weights = (torch.cat(parts, dim=1) for parts in zip(*matches, strict=True))
            depth = torch.ones_like(self.depth_weight)
            if rotation is not None:
                # A match that the last rotation does not explain counts less, and so does depth,
                # which is less sure than a place in the frame.
                weights = weights / (1 + 15 * (start @ rotation.mT - end).square().sum(-1))
                depth = 0.1 * self.depth_weight.exp()
            rotation = best_rotation(start, end, weights, F.pad(depth, (2, 0), value=1.0))
        assert rotation is not None
        return rotation

    def _match(
        self, before: Cloud, after: Cloud, rotation: Tensor | None, done: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Match each point of both frames in the other, and return the starts, ends and weights."""
        mine, theirs = 25 * self.likeness.exp() * before.keys, after.keys
        own, other = F.logsigmoid(before.trust), F.logsigmoid(after.trust)
        if rotation is not None:
            # Later rounds also favour the points that the rotation so far brings near each other.
            # These are the three terms of a squared distance.
            nearness = 12 * done * self.nearness.exp()
            mine = torch.cat([mine, nearness * before.places @ rotation.mT], dim=-1)
            theirs = torch.cat([theirs, after.places], dim=-1)
            own = own - nearness * before.places.square().sum(-1) / 2
            other = other - nearness * after.places.square().sum(-1) / 2
        ends = _attend(mine, theirs, other, after.places)
        starts = _attend(theirs, mine, own, before.places)
        return (
            torch.cat([before.places, starts], dim=1),
            torch.cat([ends, after.places], dim=1),
            torch.cat([before.trust, after.trust], dim=1).sigmoid(),
        )

    def draw(self, cloud: Cloud) -> Tensor:
        """Spread each point over the cells near it, and paint B × C × H × W frames from those."""
        x, y, z = cloud.places.split(1, dim=-1)
        # The bound keeps denormal numbers, which are slow, out of the products.
        across, down = (torch.exp(-(80 * (at - self.centres) ** 2).clamp(max=16)) for at in (x, y))
        spots = (down[..., :, None] * across[..., None, :]).flatten(2)
        opacity = cloud.opacity[..., None].sigmoid()
        # A nearer point weighs more, and so hides those behind it.
        weight = opacity * torch.exp(4 * self.occlusion.exp() * z.clamp(-1.2, 1.2))
        features = weight * torch.cat([cloud.scalars, cloud.vectors.flatten(2), z], dim=-1)
        sums = spots.mT @ torch.cat([features, weight, opacity], dim=-1)
        features, weight, cover = sums[..., :-2], sums[..., -2:-1], 1 - torch.exp(-sums[..., -1:])
        backdrop = cloud.backdrop[:, None] * (1 - cover)
        maps = torch.cat([features * (cover / (weight + 1e-4)), cover, backdrop], dim=-1)
        cells = self.decoder(maps.unflatten(1, (SIDE, SIDE)).permute(0, 3, 1, 2))
        inside = slice(self.margins[0], self.margins[0] + self.task.size)
        return F.pixel_shuffle(cells, self.cell)[..., inside, inside].contiguous().sigmoid()

    def _clouds(self, frames: Tensor) -> list[Cloud]:
        parts = (part.unflatten(0, frames.shape[:2]) for part in self.lift(frames.flatten(0, 1)))
        return [Cloud(*cloud) for cloud in zip(*(part.unbind(1) for part in parts), strict=True)]

    def transition(self, context: Tensor) -> Tensor:
        return self.solve(self._clouds(context))

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        cloud, frames = self.lift(frame), []
        for _ in range(steps):
            cloud = cloud.turned(moves)
            frames.append(self.draw(cloud))
        return torch.stack(frames, dim=1)

    def loss(self, frames: Tensor) -> Tensor:
        """Draw one frame of each sequence.

        Of every four sequences, two predict the next frame from the last of the context. The others
        start a frame earlier: the third takes one step, and the fourth takes two.
        """
        last = self.task.context - 1
        clouds = self._clouds(frames[:, : last + 1])
        rotation = self.solve(clouds)
        kind = torch.arange(len(frames), device=frames.device) % 4
        start = Cloud(*(_where(kind < 2, *both) for both in zip(*clouds[:-3:-1], strict=True)))
        drawn = self.draw(start.turned(_where(kind == 3, rotation @ rotation, rotation)))
        return frame_error(drawn, _where(kind == 2, frames[:, last], frames[:, last + 1])).mean()


def best_rotation(start: Tensor, end: Tensor, weights: Tensor, axis_weights: Tensor) -> Tensor:
    """Solve for the rotations that take B × N × 3 points from `start` to `end`, by least squares.

    A rotation's Cayley vector g obeys end − start = g × (end + start), which is linear in g. So no
    SVD is needed, whose gradient is unstable. A half turn has no such vector.
    """
    device, dtype = start.device, axis_weights.dtype
    # Autocast and TF32 leave float64 alone.
    start, end, weights, axis_weights = map(in_float64, (start, end, weights, axis_weights))
    shares = weights / weights.sum(1, keepdim=True).clamp(min=1e-6)
    design = _crossing(-(end + start)).flatten(1, 2)
    weighted = design.mT * (shares[..., None] * axis_weights).flatten(1)[:, None]
    eye = torch.eye(3, device=start.device)
    # The ridge penalty gives no turn about an axis on which all the points lie.
    gram, moved = weighted @ design + 1e-3 * eye, (end - start).flatten(1)[..., None]
    cayley = torch.linalg.solve_ex(gram, weighted @ moved).result
    cross = _crossing(cayley[..., 0])
    return (eye + 2 * (cross + cross @ cross) / (1 + cayley.mT @ cayley)).to(dtype).to(device)


def _crossing(vectors: Tensor) -> Tensor:
    """Return the … × 3 × 3 matrices that take the cross product with … × 3 vectors."""
    eye = torch.eye(3, dtype=vectors.dtype, device=vectors.device)
    by_axis = torch.linalg.cross(eye[:, None], eye[None]).mT
    return (vectors @ by_axis.flatten(1)).unflatten(-1, (3, 3))


def _attend(queries: Tensor, keys: Tensor, bias: Tensor, values: Tensor) -> Tensor:
    return torch.baddbmm(bias[:, None], queries, keys.mT).softmax(-1) @ values


def _where(chosen: Tensor, these: Tensor, others: Tensor) -> Tensor:
    return torch.where(chosen.view(-1, *[1] * (these.ndim - 1)), these, others)


def _conv(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), Activation())


class _UNet(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        wide = 2 * channels
        self.first, self.last = _conv(channels, channels), _conv(channels, channels)
        self.coarse = nn.Sequential(
            nn.Conv2d(channels, wide, 4, stride=2, padding=1),
            Activation(),
            _UNet(wide, depth - 1) if depth > 1 else _conv(wide, wide),
            nn.ConvTranspose2d(wide, channels, 4, stride=2, padding=1),
            Activation(),
        )

    def forward(self, maps: Tensor) -> Tensor:
        maps = maps + self.first(maps)
        return self.last(maps + self.coarse(maps))
