"""Frames come out as a viewer shows them, on one scale, in training and in a new clip alike."""

import struct
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from clip_files import (
    are,
    clip,
    load,
    made,
    offered,
    recipe,
    whole,
    write_frames,
    write_pages,
    write_video,
)

from seqsym import SeqsymError
from seqsym.generators.catalog import read_new_clip
from seqsym.generators.clips import read_clip

NOISE = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)


def read(path, size=8, **settings):
    return read_new_clip(path, recipe(), size, 3, None, settings).frames


def spot(background, top, dtype=np.uint16):
    """Make grey frames with a still background, and a spot that brightens to `top`."""
    frames = np.full((5, 8, 8), background, dtype)
    frames[:, 0, 0] = np.linspace(background, top, 5)
    return frames


WRITERS = {
    "frames": lambda name, frames: write_frames(f"{name}/{{}}.tif", frames),
    "stack": lambda name, frames: write_pages(f"{name}.tif", frames),
    "array": lambda name, frames: np.save(made(f"{name}.npy"), frames),
}


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    ("dtype", "background", "tops", "level"),
    [(np.uint16, 2056, [2056, 50_000, 60_000], 8), (np.float32, 1, [1, 190, 200], 1)],
)
def test_one_scale_serves_all_frames_of_all_clips(form, dtype, background, tops, level):
    for number, top in enumerate(tops):
        WRITERS[form](f"own/{number}", spot(background, top, dtype))
    assert np.unique(np.stack(whole(load()))[:, :, -1, -1]).tolist() == [level]


def test_a_deep_stray_picture_does_not_darken_the_clips():
    for number in range(3):
        write_pages(f"own/{number}.tif", spot(2048 + 16 * number, 4000))
    write_frames("own/calibration/white.tif", spot(65_535, 65_535)[:1])
    assert load().white == 4095


@pytest.mark.parametrize("form", [*WRITERS, "video", "bytes"])
def test_a_dark_source_is_refused_with_a_white_that_works(form):
    write = WRITERS.get(form, WRITERS["frames"])
    for number in range(3):
        frames = spot(1 + number, 4, np.uint8) if form == "bytes" else spot(128 + 4 * number, 450)
        if form == "video":
            write_video(f"own/{number}.mkv", frames, stored="gray16le", given="gray16le")
        else:
            write(f"own/{number}", frames)
    likely, as_it_is = offered()
    assert whole(load(**likely))[0].max() >= 112
    assert as_it_is["levels"] in (255, 4095, 65_535)


def test_12_bits_in_16_are_refused_and_a_given_white_is_obeyed_in_silence(capsys):
    frames = np.random.default_rng(0).integers(0, 256, (6, 5, 8, 8), np.uint16)
    np.save("a.npy", 16 * frames + 7)
    assert offered(load, "a.npy") == [{"levels": 4095}, {"levels": 65_535}]
    assert (
        np.abs(np.stack(whole(load("a.npy", levels=4095)))[..., 0] - frames.astype(int)).max() <= 1
    )
    assert np.stack(whole(load("a.npy", levels=65_535))).max() == 16
    assert not capsys.readouterr().err


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(("low", "high"), [(-0.5, 1), (0.5, 1.4)])
def test_values_past_black_or_white_are_refused_until_levels_is_given(form, low, high):
    for number in range(3):
        WRITERS[form](f"own/{number}", spot(low + number / 10, high, np.float32))
    assert whole(load(**offered()[0]))[0][-1, 0, 0, 0] == 255


def test_a_fourth_channel_is_refused_unless_it_is_opaque_or_padding():
    colour = np.stack([clip(number, 5) for number in range(6)])
    for name, value in {"depth": 51, "opaque": 255, "padded": 0}.items():
        np.save(f"{name}.npy", np.pad(colour, [(0, 0)] * 4 + [(0, 1)], constant_values=value))
    opacity, ignore = offered(load, "depth.npy")
    assert are(load("depth.npy", **opacity), colour // 5)
    assert all(
        are(c, colour)
        for c in (load("depth.npy", **ignore), load("opaque.npy"), load("padded.npy"))
    )


@pytest.mark.parametrize("form", ["folder", "gif", "png", "webp", "tif", "npy", "mkv", "webm"])
def test_what_is_transparent_is_black(form):
    frames = np.concatenate([clip(40, 4, (16, 16)), np.full((4, 16, 16, 1), 255, np.uint8)], -1)
    frames[:, 8:, :, 3] = 0
    path = f"a.{form}"
    if form == "folder":
        write_frames(path + "/{}.png", frames)
    elif form == "npy":
        np.save(path, frames)
    elif form == "mkv":
        write_video(path, frames, stored="bgra", given="rgba")
    elif form == "webm":
        write_video(path, frames, "libvpx-vp9", "yuva420p", "rgba")
    else:
        write_pages(path, frames, exact=True)
    found = read(path, fourth_channel="opacity")
    assert found[:, -1].max() <= 2
    assert np.abs(found[:, 0].astype(int) - clip(40)[:, 0]).max() <= 4


def test_an_array_and_a_picture_blend_with_black_alike():
    colour, alpha = np.indices((256, 256), np.uint8)
    frames = np.stack([np.dstack([colour, colour, colour, alpha])] * 2)
    np.save("a.npy", frames)
    write_frames("own/{}.png", frames)
    assert np.array_equal(read("a.npy", 256, fourth_channel="opacity"), read("own", size=256))


def test_an_alpha_channel_that_is_zero_throughout_is_padding():
    frames = np.pad(clip(1), [(0, 0)] * 3 + [(0, 1)])
    write_video("padded.mkv", frames, stored="bgra", given="rgba")
    assert np.array_equal(read("padded.mkv"), clip(1))
    frames[-1, ..., 3] = 255
    write_video("fading.mkv", frames, stored="bgra", given="rgba")
    assert read("fading.mkv", levels=255).any((1, 2, 3)).tolist() == [False, False, False, True]


@pytest.mark.parametrize("swaps", [False, True])
@pytest.mark.parametrize("across", [1, -1])
@pytest.mark.parametrize("down", [1, -1])
def test_a_display_matrix_turns_and_mirrors(swaps, across, down):
    frames = np.zeros((2, 8, 8, 3), np.uint8)
    frames[:, 1, 2] = 255
    write_video(path := Path("a.mov"), frames, "png", "rgb24")
    a, b, c, d = (0, down, across, 0) if swaps else (across, 0, 0, down)
    content = bytearray(path.read_bytes())
    matrix = [a << 16, b << 16, 0, c << 16, d << 16, 0, 0, 0, 1 << 30]
    struct.pack_into(">9i", content, content.index(b"tkhd") + 44, *matrix)
    path.write_bytes(content)
    x, y = 2 - 3.5, 1 - 3.5
    assert np.argwhere(read(path)[0, ..., 0]).tolist() == [
        [b * x + d * y + 3.5, a * x + c * y + 3.5]
    ]


def test_a_videos_colour_tags_are_honoured():
    with av.open("a.mkv", "w") as video:
        stream = video.add_stream("ffv1", 8, width=8, height=8, pix_fmt="yuv444p")
        planes = np.array([75, 120, 207], np.uint8)[:, None, None].repeat(8, 1).repeat(8, 2)
        frames = [av.VideoFrame.from_ndarray(planes, "yuv444p") for _ in range(2)]
        for tagged in (stream.codec_context, *frames):
            tagged.colorspace, tagged.color_range = 1, 2  # These mean BT.709, at full range.
        for frame in frames:
            video.mux(stream.encode(frame))
        video.mux(stream.encode())
    assert read("a.mkv")[0, 0, 0].tolist() == pytest.approx([200, 40, 60], abs=2)


def test_a_tag_that_is_not_utf_8_loses_no_video():
    write_video(path := Path("a.avi"), clip(1))
    path.write_bytes(path.read_bytes().replace(b"cafe", b"caf\xe9"))
    assert np.array_equal(read(path), clip(1))


@pytest.mark.parametrize("form", ["mkv", "avi", "mp4", "gif", "tif", "webp"])
@pytest.mark.parametrize("share", [0.6, 0.8])
def test_a_file_that_ends_early_is_skipped_and_counted(form, share):
    for number in range(3):
        write_pages(f"own/{number}.gif", clip(number))
    if (path := Path(f"own/cut.{form}")).suffix in (".mkv", ".avi", ".mp4"):
        write_video(path, np.tile(NOISE, (2, 2, 2, 1)), "mpeg4", "yuv420p")
    else:
        write_pages(path, NOISE)
    assert not load().info.skipped
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert are(load(), [clip(number) for number in range(3)])
    assert load().info.skipped == {"clip(s) that are damaged or cut short": 1}


@pytest.mark.parametrize(("form", "codec"), [("wmv", "wmv2"), ("avi", "mpeg4"), ("mkv", "libx264")])
def test_a_video_whose_sound_goes_on_is_not_cut_short(form, codec):
    with av.open(f"a.{form}", "w") as video:
        pictures = video.add_stream(codec, 25, width=16, height=16)
        sound = video.add_stream("mp2", 48_000, layout="mono")
        silence = av.AudioFrame.from_ndarray(np.zeros((1, 48_000), np.int16), "s16", "mono")
        silence.sample_rate, silence.pts = 48_000, 0
        for frame in (*(av.VideoFrame.from_ndarray(x, "rgb24") for x in NOISE), None):
            video.mux(pictures.encode(frame))
        video.mux(sound.encode(silence) + sound.encode())
    assert len(read(f"a.{form}")) == len(NOISE)


@pytest.mark.parametrize("channels", [3, 4])
def test_an_axis_of_frames_that_could_be_channels_is_refused_and_not_skipped(channels):
    grey = NOISE[:, :8, :8, [0, 1, 2, 0][:channels]].transpose(0, 3, 1, 2)
    np.save("a.npy", grey)
    assert are(load("a.npy", **offered(load, "a.npy")[0]), grey[..., None])
    for number, frames in enumerate([NOISE[:5, :8, :8, 0], NOISE[5:, :8, :8, 0], grey[0]]):
        np.save(made(f"own/{number}.npy"), frames)
    assert load(**offered()[0]).lengths.tolist() == [5, 7, channels]


@pytest.mark.parametrize(
    "shapes",
    [
        {"frames": (10**6, 10, 8, 8)},
        {"frames": (9, 5, 60_000, 60_000)},
        {"frames": (9, 5, 8, 60_000)},
        {"frames": (9, 5, 8, 8), "actions": (9, 5, 10**9)},
    ],
)
def test_a_file_that_declares_too_much_is_refused_unread(shapes):
    with h5py.File("a.h5", "w") as file:
        for name, shape in shapes.items():
            file.create_dataset(name, shape, np.uint8, chunks=True)
    with pytest.raises(SeqsymError, match="limit"):
        load("a.h5")


@pytest.mark.parametrize("size", [(60_000, 60_000), (60_000, 8)])
def test_a_picture_that_declares_too_much_is_refused_unless_it_is_a_stray(size):
    huge = b"P5 %d %d 255 " % size
    for number in range(3):
        write_frames(f"own/{number}/{{}}.pgm", clip(number))
    Path("own/mosaic.pgm").write_bytes(huge)
    assert len(load().lengths) == 3
    Path("own/1/2.pgm").write_bytes(huge)
    with pytest.raises(SeqsymError, match=r"2\.pgm .*limit"):
        load()


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("filter", "HDF5 filter 32001 .*HDF5_PLUGIN_PATH"),
        ("external", "`frames` is a broken link to gone.h5"),
        ("soft", "`frames` is a broken link to /gone"),
        ("virtual", "`frames` is a broken link to gone.h5"),
    ],
)
def test_hdf5_that_lacks_something_says_what(fault, cause):
    shape = (5, 5, 8, 8)
    with h5py.File("a.h5", "w") as file:
        if fault == "filter":
            options = {"chunks": shape, "compression": 32001, "allow_unknown_filter": True}
            frames = file.create_dataset("frames", shape, np.uint8, **options)
            frames.id.write_direct_chunk((0, 0, 0, 0), b"packed")
        elif fault == "virtual":
            layout = h5py.VirtualLayout(shape, np.uint8)
            layout[:] = h5py.VirtualSource("gone.h5", "x", shape)
            file.create_virtual_dataset("frames", layout)
        else:
            soft = fault == "soft"
            file["frames"] = h5py.SoftLink("/gone") if soft else h5py.ExternalLink("gone.h5", "x")
    with pytest.raises(SeqsymError, match=cause):
        load("a.h5")


@pytest.mark.parametrize("form", ["0", "0.tif", "0.mkv", "0.npy"])
def test_a_new_clip_is_strided_and_cropped_as_the_training_clips_were(form):
    wide = NOISE[:, :8, :15]
    for number in range(3):
        write_frames(f"own/{number}/f{{}}.png", wide + number)
    write_frames("new/0/other{}.png", wide)
    write_pages("new/0.tif", wide)
    write_video("new/0.mkv", np.ascontiguousarray(wide))
    np.save("new/0.npy", wide)
    settings = {"stride": 3, "crop": "centre", "names": "f{frame}.png"}
    assert are(load(**settings), [(wide + number)[::3, :, 3:11] for number in range(3)])
    new = read_new_clip(f"new/{form}", recipe(**settings), 8, 3, None, {}).frames
    assert np.array_equal(new, wide[::3, :, 3:11])


@pytest.mark.parametrize("form", WRITERS)
@pytest.mark.parametrize(
    ("white", "levels", "top", "dtype"),
    [
        (1, None, 255, "f4"),
        (255, None, 1, "f4"),
        (65_535, None, 4095, "u2"),
        (None, None, 4095, "u2"),
        (4095, 4095, 65_535, "u2"),
        (4095, 4095, 1, "f4"),
    ],
)
def test_a_new_clip_of_another_scale_is_refused_with_its_own_white(form, white, levels, top, dtype):
    def new(**changes):
        return read_new_clip(
            next(Path("own").iterdir()), recipe(levels=levels), 8, 1, white, changes
        )

    WRITERS[form]("own/0", spot(top / 5, top, dtype))
    assert new(**offered(new)[0]).frames[[0, -1], 0, 0, 0].tolist() == [51, 255]


@pytest.mark.parametrize(("white", "level"), [(65_535, 48), (16_383, 192), (None, 48)])
def test_a_new_clip_gets_the_white_of_the_training_clips(white, level):
    np.save("a.npy", spot(12_336, 12_336))
    assert np.unique(read_clip("a.npy", recipe(), 1, white).frames).tolist() == [level]


def test_a_new_clip_gets_the_axes_and_the_channels_of_the_training_array():
    np.save("a.npy", np.moveaxis(NOISE[..., 0], 0, -1))
    assert np.array_equal(read("a.npy", axes="NHWT", size=16), NOISE[..., [0, 0, 0]])
    write_pages("grey.tif", NOISE[..., [0, 0, 0]])
    found = read_clip("grey.tif", recipe(size=16, levels=4095), 1).frames
    assert np.array_equal(found, NOISE[..., :1])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone.mp4", "There is no gone.mp4"),
        ("own", "holds 2 clips"),
        ("own/1.gif", "gives 1 frame"),
        ("many.npy", "holds 2 clips"),
        ("a.txt", "Cannot read a.txt"),
        ("jump", "gives 1 frame.* before it jumps"),
        ("own/2.gif", "over 3 frames, the limit"),
    ],
)
def test_a_new_clip_that_is_none_is_refused(monkeypatch, path, cause):
    monkeypatch.setattr(
        "seqsym.generators.clips.read.MAX_NEW_BYTES", (3 + (path == "jump")) * 8 * 8 * 3
    )
    write_frames("jump/{}.png", clip(1), [0, 5, 6, 7])
    write_pages("own/1.gif", clip(1, 1))
    write_pages("own/2.gif", clip(2))
    np.save("many.npy", np.stack([clip(1), clip(2)]))
    Path("a.txt").write_text("This is no video.")
    with pytest.raises(SeqsymError, match=cause):
        read(path)
