"""Image registration: a hand-made account of the MNIST family's motion, in which nothing is learnt.

It is written for one grey object that is coloured with a pure hue, and that turns and shifts at a
constant speed on black. Points in a frame are complex numbers, x + iy, in pixels from its middle,
so that a turn with a zoom is one multiplication.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from seqsym.baselines.method import Method
from seqsym.generators.recipe import Recipe

DIRECTIONS = 48
"""The coarse search tries this many turns, evenly spaced round the circle."""
SLOW_TURNS = 0.05
"""The coarse search counts a half turn's match this much lower than no turn's. That decides in
favour of the slower turn for an object that looks the same upside down, such as a 0 or a 1."""
REFINEMENTS = 3
"""This many Gauss–Newton steps refine the result of the coarse search."""
PIVOT_DOUBT, SHIFT_DOUBT, SHRINKAGE = 0.3, 0.35, 0.06
"""A digit's true pivot is about a quarter of a pixel from its centre of mass, which is our guess.

The squared error is least if a prediction is blurred by as much as its place is in doubt, and if a
doubtful shift is shrunk towards none. The first two numbers scale that blur, in pixels, and the
third that shrinking. They were chosen on `val` of mnist.
"""


class Registration(Method):
    """Find the turn, the shift and the change of hue between two frames, and repeat them.

    The transition is four numbers: the turn in radians, the change of hue in turns, and the shift
    along x and along y in pixels.
    """

    declares = ("hand-made",)

    @staticmethod
    def unsuitable_data(recipe: Recipe) -> str | None:
        """Say why the method cannot take this data, or return None if it can."""
        if recipe.family == "mnist" and not recipe.has_background:
            accelerations = recipe.model_dump()["acceleration"].values()
            if not any(map(any, accelerations)):
                return None
        return "it is written for the MNIST family on black, at constant speed"

    def transition(self, context: Tensor) -> Tensor:
        before, after = context[:, -2].amax(1), context[:, -1].amax(1)
        spin, start, end = _aligned(before, after)
        # The frames zoom a little about their middle, which moves the object but is no shift.
        zoom = spin.abs().sqrt()
        shift = end / zoom - start * zoom
        # A turn about a wrong pivot looks like a shift, so a fast turn makes the shift doubtful.
        shift = shift / (1 + SHRINKAGE * _chord(spin.angle()).square())
        hue = (_hue(context[:, -1]) - _hue(context[:, -2]) + 0.5) % 1 - 0.5
        return torch.stack([spin.angle(), hue, shift.real, shift.imag], dim=1)

    def rollout(self, frame: Tensor, moves: Tensor, steps: int = 1) -> Tensor:
        times = torch.arange(1, steps + 1, device=frame.device)
        turn, hue, across, down = (moves[..., None] * times).unbind(1)
        shape = frame.amax(1)
        pivot = _centre_of_mass(shape)[:, None, None]
        moved = _pixels(shape) - pivot - torch.complex(across, down)[..., None]
        shapes = _read(shape, pivot + moved * torch.exp(-1j * turn)[..., None], "bicubic")
        # A wrong pivot misplaces the object as it turns, and the shift's error adds up by steps.
        doubt = torch.hypot(PIVOT_DOUBT * _chord(turn), SHIFT_DOUBT * times * _chord(turn[:, :1]))
        shapes = _blurred(shapes.unflatten(-1, shape.shape[1:]), doubt).clamp(0, 1)
        colours = _colour(_hue(frame)[:, None] + hue)
        return colours[..., None, None] * shapes[:, :, None]


def _aligned(before: Tensor, after: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the turn with its zoom, and where the object's centre is in each of the two shapes.

    The point `start + p` of the first shape is the point `end + spin · p` of the second.
    """
    start, end = _centre_of_mass(before), _centre_of_mass(after)
    back = torch.exp(-1j * _coarse_turn(before, after, start, end))
    offsets = _pixels(after) - end[:, None]
    down, across = torch.gradient(after, dim=(1, 2))
    slope = torch.complex(across, down).flatten(1)
    # These say how each pixel changes with a small zoom, turn, and shift along x and along y.
    swept = slope * offsets.conj()
    changes = torch.stack([swept.real, swept.imag, slope.real, slope.imag], dim=1)
    damping = 1e-2 * torch.eye(4, device=before.device)
    for _ in range(REFINEMENTS):
        places = start[:, None] + back[:, None] * offsets
        # A part of the object that lay outside the first frame says nothing about the motion.
        seen = changes * _inside(places, before)[:, None]
        misfit = after.flatten(1) - _read(before, places)
        step = torch.linalg.solve(seen @ changes.mT + damping, seen @ misfit[..., None])[..., 0]
        step = step.clamp(-1, 1)  # Frames of another kind must not make the zoom overflow.
        start = start + back * torch.complex(step[:, 2], step[:, 3])
        back = back * torch.exp(torch.complex(step[:, 0], step[:, 1]))

    # The frame's edge may cut the object, and the shape with more of it has the truer centre.
    first_is_whole = before.sum((1, 2)) > after.sum((1, 2)) * back.abs().square()
    nudge = torch.where(first_is_whole, _centre_of_mass(before) - start, 0)
    return 1 / back, start + nudge, end + nudge / back


def _coarse_turn(before: Tensor, after: Tensor, start: Tensor, end: Tensor) -> Tensor:
    """Return the turn at which the shapes match best on circles round their centres."""
    angles = torch.arange(DIRECTIONS, device=before.device) * (2 * math.pi / DIRECTIONS)
    radii = torch.arange(1, before.shape[-1] / 3, device=before.device)
    circles = radii[:, None] * torch.exp(1j * angles)
    first, second = (
        torch.fft.rfft(_read(shape, centre[:, None, None] + circles))
        for shape, centre in ((before, start), (after, end))
    )
    match = torch.fft.irfft((radii[:, None] * second * first.conj()).sum(1))
    return angles[(match * (1 - SLOW_TURNS * (1 - angles.cos()) / 2)).argmax(1)]


def _pixels(shapes: Tensor) -> Tensor:
    """Return the place of each pixel of a frame, row by row."""
    size = shapes.shape[-1]
    line = torch.arange(size, device=shapes.device) - size / 2
    return (line + 1j * line[:, None]).flatten()


def _inside(places: Tensor, shapes: Tensor) -> Tensor:
    size = shapes.shape[-1]
    return (torch.view_as_real(places) + 0.5).abs().amax(-1) <= (size - 1) / 2


def _centre_of_mass(shapes: Tensor) -> Tensor:
    weights = shapes.flatten(1)
    return (weights * _pixels(shapes)).sum(1) / weights.sum(1).clamp_min(1e-6)


def _read(shapes: Tensor, places: Tensor, mode: str = "bilinear") -> Tensor:
    """Return each shape's value at its own `places`, which is black outside the frame."""
    grid = (torch.view_as_real(places.flatten(1)) + 0.5) * (2 / shapes.shape[-1])
    values = F.grid_sample(shapes[:, None], grid[:, None], mode, align_corners=False)
    return values.view(places.shape)


def _chord(turn: Tensor) -> Tensor:
    """Return how far a turn carries a point that lies one pixel from the pivot."""
    return 2 * (turn / 2).sin().abs()


def _blurred(shapes: Tensor, widths: Tensor) -> Tensor:
    """Blur each shape by a Gaussian of its own width, which may be well under a pixel."""
    size = 2 * shapes.shape[-1]  # The padding keeps one edge from bleeding into the other.
    waves = 2 * math.pi * torch.fft.rfftfreq(size, device=shapes.device)
    taps = torch.fft.irfft(torch.exp(-(widths[..., None] * waves).square() / 2))
    line = torch.arange(shapes.shape[-1], device=shapes.device)
    blur = taps[..., (line - line[:, None]).abs()]
    return blur @ shapes @ blur


def _hue(frames: Tensor) -> Tensor:
    """Return the hue of each frame's mean colour, in turns."""
    colour = frames.sum((-2, -1))
    top, brightest = colour.max(1, keepdim=True)
    lean = (colour.roll(-1, 1) - colour.roll(1, 1)).gather(1, brightest)
    return (2 * brightest + lean / (top - colour.amin(1, keepdim=True)).clamp_min(1e-6))[:, 0] / 6


def _colour(hue: Tensor) -> Tensor:
    """Return the red, green and blue of a pure hue, along a new last axis."""
    peaks = torch.arange(0, 6, 2, device=hue.device)
    return (2 - ((6 * hue[..., None] - peaks + 3) % 6 - 3).abs()).clamp(0, 1)
