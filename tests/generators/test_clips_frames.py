"""Frames come out as a viewer shows them, on one scale, in training and in a new clip alike."""

import struct
from pathlib import Path

import av
import h5py
import numpy as np
import pytest
from clip_files import are, clip, load, made, recipe, whole, write_frames, write_pages, write_video

from seqsym import SeqsymError
from seqsym.generators.catalog import read_new_clip
from seqsym.generators.clips import read_clip

NOISE = np.random.default_rng(0).integers(0, 256, (12, 16, 16, 3), np.uint8)


def read(path, **settings):
    return read_clip(path, recipe(**settings), 3)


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
    [(np.uint16, 2056, [2056, 4000, 60_000], 8), (np.float32, 1, [1, 90, 200], 1)],
)
def test_one_scale_serves_all_frames_of_all_clips(form, dtype, background, tops, level):
    for number, top in enumerate(tops):
        WRITERS[form](f"own/{number}", spot(background, top, dtype))
    assert np.unique(np.stack(whole(load()))[:, :, -1, -1]).tolist() == [level]


def test_a_deep_stray_picture_does_not_darken_the_clips():
    for number in range(3):
        write_pages(f"own/{number}.tif", spot(2048 + number, 4000))
    write_frames("own/calibration/white.tif", spot(65_535, 65_535)[:1])
    assert load().white == 4095


@pytest.mark.parametrize("form", [*WRITERS, "video", "bytes"])
def test_a_dark_source_gets_a_warning_whose_cure_works(capsys, form):
    write = WRITERS.get(form, WRITERS["frames"])
    frames, white = (spot(1, 4, np.uint8), 4) if form == "bytes" else (spot(100, 400), 400)
    for number in range(3):
        if form == "video":
            write_video(f"own/{number}.mkv", frames, stored="gray16le", given="gray16le")
        else:
            write(f"own/{number}", frames)
    load()
    assert "nearly black" in capsys.readouterr().err
    cured = whole(load(levels=white))[0]
    assert "nearly black" not in capsys.readouterr().err
    assert (cured.min(), cured.max()) == (64, 255)


def test_values_past_white_are_clipped_with_a_warning(capsys):
    np.save("a.npy", spot(-50, 2000, np.int16))
    assert read("a.npy", levels=1000)[[0, -1], 0, 0, 0].tolist() == [0, 255]
    assert "from 0 to 1000, the value that is white, and were clipped" in capsys.readouterr().err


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
    found = read(path)
    assert found[:, -1].max() <= 2
    assert np.abs(found[:, 0].astype(int) - clip(40)[:, 0]).max() <= 4


def test_an_array_and_a_picture_blend_with_black_alike():
    colour, alpha = np.indices((256, 256), np.uint8)
    frames = np.stack([np.dstack([colour, colour, colour, alpha])] * 2)
    np.save("a.npy", frames)
    write_frames("own/{}.png", frames)
    assert np.array_equal(read("a.npy", size=256), read("own", size=256))


def test_an_alpha_channel_that_is_zero_throughout_is_padding():
    frames = np.pad(clip(1), [(0, 0)] * 3 + [(0, 1)])
    write_video("padded.mkv", frames, stored="bgra", given="rgba")
    assert np.array_equal(read("padded.mkv"), clip(1))
    frames[-1, ..., 3] = 255
    write_video("fading.mkv", frames, stored="bgra", given="rgba")
    assert read("fading.mkv").any((1, 2, 3)).tolist() == [False, False, False, True]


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


@pytest.mark.parametrize("form", ["folder", "gif", "webp", "mkv", "avi"])
@pytest.mark.parametrize("times", [[0, 2, 4, 6, 8], [0, 1, 2, 4, 5]])
def test_only_unevenly_spaced_frames_get_a_warning(capsys, form, times):
    if form == "folder":
        write_frames("a.folder/{}.png", clip(1, 5), times)
    elif form in ("gif", "webp"):  # The last frame of an animation often lingers.
        write_pages(f"a.{form}", clip(1, 5), duration=[*(40 * np.diff(times)).tolist(), 900])
    else:
        write_video(f"a.{form}", clip(1, 5), times=times)
    assert np.array_equal(read(f"a.{form}"), clip(1, 5))
    said = capsys.readouterr().err
    assert "not evenly spaced" in said if times[1] == 1 else not said


@pytest.mark.parametrize("form", ["mkv", "avi", "mp4", "gif", "tif", "webp"])
@pytest.mark.parametrize("share", [0.6, 0.8])
def test_a_file_that_ends_early_is_named(capsys, form, share):
    for number in range(3):
        write_pages(f"own/{number}.gif", clip(number))
    if (path := Path(f"own/cut.{form}")).suffix in (".mkv", ".avi", ".mp4"):
        write_video(path, np.tile(NOISE, (2, 2, 2, 1)), "mpeg4", "yuv420p")
    else:
        write_pages(path, NOISE)
    load()
    assert "Warning" not in capsys.readouterr().err
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    assert all(map(np.array_equal, whole(load()), [clip(number) for number in range(3)]))
    assert path.name in capsys.readouterr().err


def test_an_axis_of_frames_that_could_be_channels_gets_a_warning(capsys):
    np.save("a.npy", NOISE.transpose(0, 3, 1, 2))
    warned = load("a.npy")
    assert "--set axes=" in capsys.readouterr().err
    assert load("a.npy", axes="NTHW").info == warned.info
    assert "Warning" not in capsys.readouterr().err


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
    new = read_new_clip(f"new/{form}", recipe(**settings), 8, 3, None, {})
    assert np.array_equal(new, wide[::3, :, 3:11])


@pytest.mark.parametrize("form", WRITERS)
def test_a_new_clip_gets_the_white_of_the_training_clips(capsys, form):
    for number, top in enumerate([250, 9000, 60_000]):
        WRITERS[form](f"own/{number}", spot(200, top))
    clips, dim = load(), min(Path("own").iterdir())
    channels = clips.frame_shape[2]
    assert np.array_equal(read_clip(dim, recipe(), channels, clips.white), whole(clips)[0])
    assert "chosen from this clip alone" not in capsys.readouterr().err
    assert read_clip(dim, recipe(), channels).max() == 250
    assert "chosen from this clip alone" in capsys.readouterr().err


def test_a_new_clip_gets_the_axes_and_the_channels_of_the_training_array():
    np.save("a.npy", np.moveaxis(NOISE[..., 0], 0, -1))
    assert np.array_equal(read("a.npy", axes="NHWT", size=16), NOISE[..., [0, 0, 0]])
    write_pages("grey.tif", NOISE[..., [0, 0, 0]])
    assert np.array_equal(read_clip("grey.tif", recipe(size=16, levels=4095), 1), NOISE[..., :1])


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("gone.mp4", "There is no gone.mp4"),
        ("own", "holds 2 clips"),
        ("own/1.gif", "gives 1 frame"),
        ("many.npy", "holds 2 clips"),
        ("a.txt", "Cannot read a.txt"),
    ],
)
def test_a_new_clip_that_is_none_is_refused(path, cause):
    write_pages("own/1.gif", clip(1, 1))
    write_pages("own/2.gif", clip(2))
    np.save("many.npy", np.stack([clip(1), clip(2)]))
    Path("a.txt").write_text("This is no video.")
    with pytest.raises(SeqsymError, match=cause):
        read(path)
