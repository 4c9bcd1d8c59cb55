"""Pillow decodes pictures and files of many pages, and PyAV decodes videos, one frame at a time."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from seqsym.errors import SeqsymError, needs_extra
from seqsym.generators.clips.errors import Broken, Unreadable, check_size, decoding
from seqsym.generators.recipe import MAX_LENGTH
from seqsym.sources.pictures import FORMATS, MAX_PIXELS, upright_values
from seqsym.sources.source import Integers

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

SHORTEST, LONGEST = 0.55, 1.515
"""A gap between frames is even from this many times the usual gap to this many. Rounded or shaky
timestamps stay within that, and half or twice the gap does not."""
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}
"""FFmpeg's own decoders ignore the transparency of a WebM video, and these do not."""


@dataclass
class Notes:
    """What is known of a clip besides its pixels, once it has been decoded."""

    times: list[float] = field(default_factory=list)
    """When each frame is shown, in any unit, or NaN."""
    repeats: list[int] = field(default_factory=list)
    """How many frames each page of an animation stands for."""
    dropped_bits: int = 0
    """How many bits a deep video lost when it became bytes."""
    slip: int = 0
    """How many frames a gap in the times may be from the jump in the pictures."""

    @property
    def gaps(self) -> NDArray[np.float64]:
        times = np.array(self.times)
        times[~np.isnan(times)] = np.sort(times[~np.isnan(times)])
        return np.diff(times)

    def cuts(self, stride: int) -> Integers:
        """Return the frames that follow an uneven gap, counted among those that a stride keeps."""
        usual = _usual(gaps := self.gaps)
        uneven = (gaps > LONGEST * usual) | (gaps < SHORTEST * usual)
        before = np.flatnonzero(uneven & bool(usual))[:, None] + np.arange(
            -self.slip, self.slip + 1
        )
        return np.unique(before.clip(0) // stride + 1)


def _usual(gaps: NDArray[np.float64]) -> float:
    known = np.sort(gaps[~np.isnan(gaps)])
    return float(known[(len(known) - 1) // 2]) if len(known) else 0


@contextmanager
def _pillow(file: Path) -> Iterator[None]:
    with decoding(file), warnings.catch_warnings(action="ignore"):  # It warns of odd tags.
        try:
            yield
        except Image.DecompressionBombError:
            raise SeqsymError(
                f"{file} has frames over the limit of {MAX_PIXELS:,} pixels."
            ) from None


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
    try:
        with suppress(Unreadable), _pillow(file), Image.open(file, formats=FORMATS) as image:
            size, pages = image.size, 1
            if image.format != "MPO":
                while pages < most and _turn_to(image, pages) and image.size == size:
                    pages += 1
    except SeqsymError:  # A picture that is too large matters only if it is part of a clip.
        return max(pages, 1)
    return pages


def first_page(file: Path) -> NDArray[Any]:
    with _pillow(file), Image.open(file, formats=FORMATS) as image:
        check_size(file, image.height, image.width)
        return upright_values(image, on_black=True)


def _pages(file: Path) -> Iterator[Image.Image]:
    with _pillow(file):
        image = Image.open(file, formats=FORMATS)
    with image:
        # An animated PNG may begin with a poster, which is not part of the animation.
        for page in count(int(image.info.get("default_image", False))):
            with _pillow(file):
                if not _turn_to(image, page):
                    if page < getattr(image, "n_frames", 1):
                        raise Broken("it ends early")
                    return
                check_size(file, image.height, image.width)
                if image.format == "WEBP":  # Its duration is known only then.
                    image.load()
            yield image


def page_frames(file: Path, stride: int, notes: Notes) -> Iterator[NDArray[Any]]:
    """Yield every `stride`-th frame of a GIF, a TIFF stack, or an animated PNG or WebP.

    Writers merge equal frames into one long page, so such a page is repeated. The last page often
    just lingers, and a page that would fill the longest sequence is a pause, at which to cut.
    """
    durations = np.array([image.info.get("duration", 0) for image in _pages(file)][:-1], float)
    spans = durations / (_usual(durations) or np.inf)
    repeats = np.where((spans > LONGEST) & (spans < MAX_LENGTH), spans.round(), 1).astype(int)
    check_size(file, 1, 1, repeats.sum())
    notes.repeats = [*repeats.tolist(), 1]
    notes.times = [0, *np.repeat(durations / repeats, repeats).cumsum().tolist()]
    shown = 0
    for image, times in zip(_pages(file), notes.repeats, strict=False):
        with _pillow(file):
            frame = upright_values(image, on_black=True)
        yield from (frame for number in range(shown, shown + times) if number % stride == 0)
        shown += times


@contextmanager
def _video(file: Path) -> Iterator["tuple[InputContainer, VideoStream]"]:
    with needs_extra("video", "Videos"):
        import av
    # FFmpeg gets the content without its name. It would trust the name's ending, by which a text
    # is a video, and it would follow a playlist to other files or addresses.
    options = {"protocol_whitelist": "none"}
    with (
        decoding(file),
        file.open("rb") as named,
        open(named.fileno(), "rb", closefd=False) as content,
    ):
        try:
            with av.open(content, "r", options=options, metadata_errors="replace") as video:
                if not video.streams.video:
                    raise Unreadable("it holds no video")
                yield video, video.streams.video[0]
        except av.FFmpegError as error:
            # FFmpeg reports damage with the system's codes too, but not with these two.
            if isinstance(error, MemoryError | BlockingIOError):
                raise
            raise Broken(f"it is damaged, cut short or no video: {error.strerror}") from None


def is_video(file: Path) -> bool:
    """A file is a video if FFmpeg finds more than one frame in it, whatever its ending."""
    with suppress(Unreadable), _video(file) as (video, stream):
        return len(list(islice((p for p in video.demux(stream) if p.size), 2))) == 2
    return False


def video_frames(file: Path, stride: int, notes: Notes, deep: bool) -> Iterator[NDArray[Any]]:
    """Yield every `stride`-th frame as a player shows it, in RGB or RGBA.

    Frames are bytes, unless `deep` asks for the video's own levels where it has more than 8 bits.
    """
    with _video(file) as (video, stream):
        check_size(file, stream.height, stream.width)
        # An AVI file times its frames in the order of decoding, which B-frames change.
        notes.slip = 3 if video.format.name == "avi" and stream.codec_context.has_b_frames else 0
        end, matrix, times = 0.0, None, []
        for number, frame in enumerate(_decoded(video, stream)):
            if number == 0:
                matrix = frame.side_data.get("DISPLAYMATRIX")
                notes.dropped_bits = 0 if deep else _bits(frame) - 8
            if frame.pts is not None and stream.time_base:
                times.append(float(frame.pts * stream.time_base))
                end = max(end, float((frame.pts + frame.duration) * stream.time_base))
            else:
                times.append(np.nan)
            if number % stride == 0:
                yield _displayed(_colours(frame, deep), matrix)
        notes.times = times
        usual = _usual(notes.gaps)
        if usual and _promised_seconds(video, stream) > end + LONGEST * usual:
            raise Broken("it ends early")


def _decoded(video: "InputContainer", stream: "VideoStream") -> Iterator["VideoFrame"]:
    import av

    decoder: Any = stream
    has_alpha = any(tag.lower() == "alpha_mode" for tag in stream.metadata)
    if has_alpha and (name := _ALPHA_DECODERS.get(stream.codec_context.name)):
        decoder = av.CodecContext.create(name, "r")
    for packet in video.demux(stream):
        frames = decoder.decode(packet)
        if packet.is_corrupt or any(frame.is_corrupt for frame in frames):
            raise Broken("it has damaged frames")
        yield from frames


def _promised_seconds(video: "InputContainer", stream: "VideoStream") -> float:
    """Tell how long the file's header says that its picture lasts. Its sound may last longer."""
    if tagged := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
        return 3600 * int(tagged[1]) + 60 * int(tagged[2]) + float(tagged[3])
    # Each frame takes a tick or more. A WMV file gives every stream the length of the longest.
    if (ticks := max(stream.duration or 0, stream.frames)) and video.format.name != "asf":
        return float(ticks * (stream.time_base or 0))
    return (video.duration or 0) / 1e6 if len(video.streams) == 1 else 0


def _bits(frame: "VideoFrame") -> int:
    return bits if 8 < (bits := frame.format.components[0].bits) <= 16 else 8


def _colours(frame: "VideoFrame", deep: bool) -> NDArray[Any]:
    components = frame.format.components
    has_alpha = frame.format.has_palette or any(part.is_alpha for part in components)
    if deep and (bits := _bits(frame)) > 8:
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
