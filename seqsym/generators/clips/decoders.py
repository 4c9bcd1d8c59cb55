"""Pillow decodes pictures and files of many pages, and PyAV decodes videos, one frame at a time."""

import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seqsym.errors import needs_extra
from seqsym.generators.clips.findings import Unreadable
from seqsym.sources.pictures import FORMATS, upright_values

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

UNEVEN = 1.5
"""A gap between frames is uneven if it is over this many times the usual gap, or as far under it.
Rounded timestamps stay within that, and a dropped frame does not."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore the transparency of a WebM video, and these do not."""


class Timing:
    """A decoder notes here when each frame is shown, and whether some were lost."""

    def __init__(self, times: Sequence[float] = ()) -> None:
        self.times = list(times)
        self.has_losses = False

    @property
    def usual_gap(self) -> float:
        gaps = np.sort(np.diff(np.sort(self.times)))
        return float(gaps[(len(gaps) - 1) // 2]) if len(gaps) else 0

    @property
    def is_uneven(self) -> bool:
        gaps, usual = np.diff(np.sort(self.times)), self.usual_gap
        return bool(((gaps > 1.01 * UNEVEN * usual) | (gaps < 0.99 * usual / UNEVEN)).any())


@contextmanager
def _pillow(file: Path) -> Iterator[None]:
    """Silence Pillow's warnings about odd tags, and make each of its errors an `Unreadable`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except Exception as error:  # A decoder can raise anything at a bad file.
        raise Unreadable(f"{file.name} is damaged, ends early or is too large: {error}") from None


def _turn_to(image: Image.Image, page: int) -> bool:
    try:
        image.seek(page)
    except EOFError:
        return False
    return True


def count_pages(file: Path, most: int) -> int:
    """Count a picture's pages, up to `most`. A file that Pillow does not know has none.

    A photo's thumbnails and depth maps are no pages, so counting stops at a page of another size.
    """
    pages = 0
    with suppress(Unreadable), _pillow(file), Image.open(file, formats=FORMATS) as image:
        size, pages = image.size, 1
        if image.format != "MPO":
            while pages < most and _turn_to(image, pages) and image.size == size:
                pages += 1
    return pages


def first_page(file: Path) -> NDArray[Any]:
    with _pillow(file), Image.open(file, formats=FORMATS) as image:
        return upright_values(image, on_black=True)


def page_frames(file: Path, stride: int, timing: Timing) -> Iterator[NDArray[Any]]:
    """Yield every `stride`-th page of a GIF, a TIFF stack, or an animated PNG or WebP."""
    with _pillow(file):
        image = Image.open(file, formats=FORMATS)
    with image:
        time = 0.0
        # An animated PNG may begin with a poster, which is not part of the animation.
        for number, page in enumerate(count(int(image.info.get("default_image", False)))):
            with _pillow(file):
                if not _turn_to(image, page):
                    timing.has_losses = page < getattr(image, "n_frames", 1)
                    return
                frame = upright_values(image, on_black=True)
            timing.times.append(time)
            time += image.info.get("duration", 0)
            if number % stride == 0:
                yield frame


@contextmanager
def _video(file: Path) -> Iterator["tuple[InputContainer, VideoStream]"]:
    with needs_extra("video", "Videos"):
        import av
    try:
        # FFmpeg gets the content without its name. It would trust the name's ending, by which a
        # text is a video, and it would follow a playlist to other files or addresses.
        with (
            file.open("rb") as named,
            open(named.fileno(), "rb", closefd=False) as content,
            av.open(
                content, "r", options={"protocol_whitelist": "none"}, metadata_errors="replace"
            ) as video,
        ):
            if not video.streams.video:
                raise Unreadable("it holds no video")
            yield video, video.streams.video[0]
    except (av.FFmpegError, OSError, ValueError) as error:
        reason = getattr(error, "strerror", None) or error
        raise Unreadable(f"it is damaged, ends early or is no video: {reason}") from None


def is_video(file: Path) -> bool:
    """A file is a video if FFmpeg finds more than one frame in it, whatever its ending."""
    with suppress(Unreadable), _video(file) as (video, stream):
        return len(list(islice((p for p in video.demux(stream) if p.size), 2))) == 2
    return False


def video_frames(file: Path, stride: int, timing: Timing, deep: bool) -> Iterator[NDArray[Any]]:
    """Yield every `stride`-th frame as a player shows it, in RGB or RGBA.

    Frames are bytes, unless `deep` asks for the video's own levels where it has more than 8 bits.
    """
    with _video(file) as (video, stream):
        end, matrix = 0.0, None
        for number, frame in enumerate(_decoded(video, stream, timing)):
            if number == 0:
                matrix = frame.side_data.get("DISPLAYMATRIX")
            if frame.pts is not None and stream.time_base:
                timing.times.append(float(frame.pts * stream.time_base))
                end = max(end, float((frame.pts + frame.duration) * stream.time_base))
            if number % stride == 0:
                yield _displayed(_colours(frame, deep), matrix)
        if timing.usual_gap and _promised_seconds(video, stream) > end + UNEVEN * timing.usual_gap:
            timing.has_losses = True


def _decoded(
    video: "InputContainer", stream: "VideoStream", timing: Timing
) -> Iterator["VideoFrame"]:
    import av

    decoder: Any = stream
    has_alpha = any(tag.lower() == "alpha_mode" for tag in stream.metadata)
    if has_alpha and (name := _ALPHA_DECODERS.get(stream.codec_context.name)):
        decoder = av.CodecContext.create(name, "r")
    for packet in video.demux(stream):
        frames = decoder.decode(packet)
        timing.has_losses |= packet.is_corrupt or any(frame.is_corrupt for frame in frames)
        yield from frames


def _promised_seconds(video: "InputContainer", stream: "VideoStream") -> float:
    """Tell how long the file's header says that its picture lasts. Its sound may last longer."""
    if tagged := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tagged[1]) + 60 * int(tagged[2]) + float(tagged[3])
    if ticks := max(stream.duration or 0, stream.frames):  # Each frame takes a tick or more.
        return float(ticks * (stream.time_base or 0))
    return (video.duration or 0) / 1e6 if len(video.streams) == 1 else 0


def _colours(frame: "VideoFrame", deep: bool) -> NDArray[Any]:
    components = frame.format.components
    has_alpha = frame.format.has_palette or any(part.is_alpha for part in components)
    if deep and 8 < (bits := components[0].bits) <= 16:
        wide: NDArray[Any] = frame.to_ndarray(format="rgba64le" if has_alpha else "rgb48le")
        return wide >> (16 - bits)
    colours = frame.to_ndarray(format="rgb24")
    # The colours are converted on their own, so that an opaque alpha channel cannot change them.
    return np.dstack([colours, frame.to_ndarray(format="rgba")[..., 3]]) if has_alpha else colours


def _displayed(frame: NDArray[Any], matrix: Any) -> NDArray[Any]:
    """Turn and mirror a frame by a display matrix, which takes (x, y) to (ax + cy, bx + dy)."""
    if matrix is None:
        return frame
    a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5].tolist()
    if abs(b) > abs(a):
        frame, a, d = frame.swapaxes(0, 1), c, b
    return frame[:: -1 if d < 0 else 1, :: -1 if a < 0 else 1]
