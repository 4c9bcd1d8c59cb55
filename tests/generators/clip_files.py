"""The tests of clips write their sources with these functions, and read them back."""

import re
import shlex
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from seqsym import SeqsymError
from seqsym.generators.catalog import load_recipe
from seqsym.generators.clips.source import load_clips
from seqsym.settings import parse_sweep


def clip(number, length=4, shape=(8, 8)):
    """Make flat frames whose red tells the clip, and whose green tells the time."""
    colours = [(5 * number, 10 * time, 200) for time in range(length)]
    return np.tile(np.array(colours, np.uint8)[:, None, None], (1, *shape, 1))


def made(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    return Path(path)


def write_frames(pattern, frames, numbers=None):
    for number, frame in zip(numbers or range(len(frames)), frames, strict=True):
        Image.fromarray(frame).save(made(pattern.format(number)))


def write_pages(path, frames, **options):
    first, *rest = map(Image.fromarray, frames)
    first.save(made(path), save_all=True, append_images=rest, lossless=True, **options)


def write_video(path, frames, codec="ffv1", stored="bgr0", given="rgb24", times=None, **options):
    """The video is lossless unless another codec is asked for. `options` go to the container."""
    with av.open(str(made(path)), "w", **options) as video:
        video.metadata["title"] = "cafe"
        height, width = frames[0].shape[:2]
        stream = video.add_stream(codec, rate=25, width=width, height=height, pix_fmt=stored)
        for time, pixels in zip(times or range(len(frames)), frames, strict=True):
            frame = av.VideoFrame.from_ndarray(pixels, given)
            frame.pts = time
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def recipe(**settings):
    return load_recipe("clips", {"size": 8} | settings)


def load(source="own", **settings):
    return load_clips(source, recipe(**settings))


def offered(read=load, *arguments, **settings):
    """Return the settings that a refusal offers, as `bench` would take them from a shell."""
    with pytest.raises(SeqsymError) as refusal:
        read(*arguments, **settings)
    flags = (shlex.split(text)[1] for text in re.findall("`(--set .*?)`", str(refusal.value)))
    return [{key: value for key, (value,) in parse_sweep([flag]).items()} for flag in flags]


def whole(clips):
    """Give all the frames of each clip."""
    zero = np.array([0])
    return [clips.frames(zero + n, zero, length)[0] for n, length in enumerate(clips.lengths)]


def are(clips, expected):
    found = whole(clips)
    return len(found) == len(expected) and all(map(np.array_equal, found, expected))


def splits(clips):
    """Tell which of the clips that `clip` made are in each split."""
    numbers = [int(frames[0, 0, 0, 0]) // 5 for frames in whole(clips)]
    return {name: {numbers[row] for row in rows} for name, rows in clips.held.items()}
