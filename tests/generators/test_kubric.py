"""These tests render for real, at small sizes. They need `seqsym fetch kubric`."""

import os
import re
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import contents, read_json, start, wait_until
from PIL import Image
from scipy.spatial.transform import Rotation
from stand_ins import model_id

import seqsym
from seqsym.generators.shapenet import environment
from seqsym.generators.shapenet.filming import Renderer, renderer
from seqsym.generators.shapenet.mesh_layouts import BrokenModel, Model
from seqsym.generators.shapenet.meshes import obj_lines
from seqsym.generators.shapenet.recipe import Render
from seqsym.shards.read import StoredSplit, read_manifest

pytestmark = pytest.mark.kubric
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")

# Kubric is looked for on import, because each test then gets an empty cache.
PYTHON = environment.kubric_python() if environment.at_hand() else None
FRONT, BACK = (1, 0, 0, 0), (0, 0, 0, 1)
SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\nvt 0 0\nvt 1 0\nvt 1 1\nvt 0 1\n"
FACE = "f 1/1 2/2 3/3 4/4\n"
PAINTS = "newmtl red\nKd 0.8 0 0\nKs 0 0 0\nnewmtl blue\nKd 0 0 0.8\nKs 0 0 0\n"


@pytest.fixture(autouse=True)
def _real(monkeypatch):
    assert PYTHON, "run `seqsym fetch kubric` first"
    monkeypatch.setenv("SEQSYM_KUBRIC_PYTHON", str(PYTHON))


def film(path, poses=(FRONT,), size=32, by=None):
    model = Model("model", "", str(Path(path).absolute()))
    frames, flaws = (by or renderer("cpu")).film(model, np.array(poses, float), Render(size=size))
    return frames.astype(int), flaws


def square(faces, materials=PAINTS, name="square"):
    Path(f"{name}.obj").write_text(f"mtllib {name}.mtl\n{SQUARE}{faces}")
    if materials:
        Path(f"{name}.mtl").write_text(materials)
    return f"{name}.obj"


def middle(frames):
    return frames[:, 10:22, 10:22]


def worker_id():
    return renderer("cpu")._started()._process.pid


def test_a_marker_is_where_the_labels_put_it():
    """The model is three glowing cubes far from the file's origin. The camera is the docs'."""
    name, centres = model_id("marker"), np.array([[10, 8, -6], [-10, 2, 6], [0, -8, 3]])
    cubes = [[[(at + 99, at + 101) for at in centre]] for centre in centres]
    Path(f"{name}.obj").write_text("\n".join(obj_lines(name, cubes)) + "\n")
    glows = enumerate(["0.3 0 0", "0 0.3 0", "0 0 0.3"])
    Path(f"{name}.mtl").write_text(
        "".join(f"newmtl part{n}\nKd 0 0 0\nKs 0 0 0\nKe {glow}\n" for n, glow in glows)
    )
    batch = seqsym.dataset("shapenet", source=".", length=5).batch(range(2))
    upright = centres[:, [0, 2, 1]] * (1, -1, 1) / np.linalg.norm([11, 9, 7])
    misses = []
    for frames, labels in zip(batch.frames.numpy().astype(int), batch.labels(), strict=True):
        z, y, x = (Rotation.from_euler(a, labels["velocity"][a]) for a in "zyx")
        places = Rotation.from_quat(np.roll(labels["start"]["quaternion"], -1)).apply(upright)
        for frame in frames:
            right, away, up = places.T
            expected = 64 + 128 * 50 / 36 * (np.array([-up, right]) / (away + 3.2)).T
            for channel, place in enumerate(expected):
                glow = (frame[..., channel] - np.delete(frame, channel, 2).max(axis=2)).clip(0)
                # No other cube hides this one.
                if np.sort(np.linalg.norm(expected - place, axis=1))[1] > 16:
                    found = ((np.indices(glow.shape) + 0.5) * glow).sum(axis=(1, 2)) / glow.sum()
                    misses.append(np.abs(found - place).max())
            places = (z * y * x).apply(places)
    assert len(misses) > 20
    assert max(misses) < 0.25, "pixels"


@pytest.mark.parametrize(
    ("mesh", "colour"),
    [
        ("armchair/armchair.obj", lambda r, g, b: (r > g + 15) & (g > b + 50)),
        ("avocado/avocado.gltf", lambda r, g, b: (g > r + 15) & (g > b + 30)),
        ("spider/spider.obj", lambda r, g, b: r > b + 25),
        ("truck/CesiumMilkTruck.glb", lambda r, g, b: (b > r + 40) & (g > r + 20)),
    ],
    ids=["armchair", "avocado", "spider", "truck"],
)
def test_real_meshes_keep_their_textures_and_fill_the_frame(shared, mesh, colour):
    poses = [FRONT, *Rotation.random(3, random_state=0).as_quat()]
    frames, flaws = film(shared(f"data/meshes/{mesh}"), poses, size=64)
    assert flaws == []
    assert colour(*np.moveaxis(frames, -1, 0)).sum() > 30
    assert not frames[:, [0, -1]].any()
    assert not frames[:, :, [0, -1]].any()
    lit = frames.any(axis=(0, 3))
    assert max(lit.any(axis=0).sum(), lit.any(axis=1).sum()) > 38


@pytest.mark.parametrize("copies", [1, 2])
def test_doubled_faces_look_as_each_does_alone(copies):
    front, back = f"usemtl red\n{FACE}", "usemtl blue\nf 4 3 2 1\n"
    doubled = middle(film(square((front + back) * copies), [FRONT, BACK])[0])
    alone = [
        middle(film(square(face), [pose])[0])[0] for face, pose in [(front, FRONT), (back, BACK)]
    ]
    assert doubled[0, ..., 0].min() > 100 < doubled[1, ..., 2].min()
    assert np.abs(doubled - alone).mean() < 2


@pytest.mark.parametrize(
    ("materials", "flaw"),
    [
        (None, "square.mtl is missing"),
        ("newmtl red\nKd 0 0 0\nmap_Kd ../images/gone.jpg\n", "the texture gone.jpg is missing"),
        ("newmtl red\nKd 0.5 0.5 0.5\nmap_Kd square.obj\n", "the texture square.obj is missing"),
        ("newmtl red\nKd 0.5 0.5 0.5\nmap_Kd ../\n", "is missing or unreadable"),
    ],
)
def test_what_is_missing_is_reported_and_not_purple(materials, flaw):
    frames, (found,) = film(square(f"usemtl red\n{FACE}", materials))
    assert flaw in found
    assert middle(frames).min() > 60
    assert np.ptp(middle(frames), axis=-1).max() < 4

    Image.new("RGB", (4, 4), (0, 200, 0)).save("green.png")
    frames, flaws = film(square(f"usemtl red\n{FACE}", "newmtl red\nmap_Kd green.png\n", "next"))
    assert (flaws, middle(frames).mean(axis=(0, 1, 2)).argmax()) == ([], 1)


def test_a_gltf_without_its_textures_is_reported(shared):
    for name in ("avocado.gltf", "avocado.bin"):
        shutil.copy(shared(f"data/meshes/avocado/{name}"), name)
    frames, flaws = film("avocado.gltf")
    assert "the texture Avocado_baseColor.png is missing or unreadable" in flaws
    assert np.ptp(frames, axis=-1).max() < 4


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("lines.obj", f"{SQUARE}l 1 2 3 4\n", "no faces"),
        ("empty.obj", "", "no faces"),
        ("flat.obj", "v 0 0 0\nv 1 0 0\nv 2 0 0\nf 1 2 3\n", "no area"),
        ("bad.gltf", "{", "Bad glTF"),
        ("clear.obj", f"mtllib clear.mtl\n{SQUARE}usemtl air\n{FACE}", "renders blank"),
    ],
)
def test_a_broken_model_has_a_reason_and_spares_the_next(name, content, reason):
    Path(name).write_text(content)
    Path("clear.mtl").write_text("newmtl air\nd 0\n")
    before, worker = film(square(FACE))[0], worker_id()
    with pytest.raises(BrokenModel, match=reason):
        film(name)
    assert np.array_equal(film(square(FACE))[0], before)
    assert worker_id() == worker


@linux_only
def test_blender_is_started_again_after_a_hang_or_a_crash(monkeypatch):
    before = film(square(FACE))[0]
    os.mkfifo("stuck.mtl")  # Blender will wait for ever to read this pipe.
    with monkeypatch.context() as patch:
        patch.setenv("SEQSYM_KUBRIC_TIMEOUT", "2")
        with pytest.raises(BrokenModel, match="hung"):
            film(square(FACE, None, "stuck"))
    os.kill(worker_id(), signal.SIGKILL)
    assert np.array_equal(film(square(FACE))[0], before)


def test_pixels_do_not_depend_on_threads_or_on_what_came_before(shared, monkeypatch):
    truck = shared("data/meshes/truck/CesiumMilkTruck.glb")
    film(shared("data/meshes/spider/spider.obj"))
    used = film(truck, [FRONT, BACK])[0]
    monkeypatch.setattr("torch.get_num_threads", lambda: 2)
    assert np.array_equal(film(truck, [FRONT, BACK], by=Renderer(PYTHON, "cpu"))[0], used)


@linux_only
def test_memory_is_flat_over_100_objects():
    def megabytes():
        status = Path(f"/proc/{worker_id()}/status").read_text()
        return int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024

    used = []
    for number in range(100):
        # Each texture would take 4 MB if Blender kept it.
        Image.new("RGB", (1024, 1024), (number, 200, 0)).save(f"{number}.jpg")
        film(square(f"usemtl a\n{FACE}", f"newmtl a\nmap_Kd {number}.jpg\n", str(number)), size=16)
        used.append(megabytes())
    print(f"MB after 10, 50 and 100 objects: {used[9]:.0f}, {used[49]:.0f}, {used[99]:.0f}")
    assert np.median(used[-10:]) < np.median(used[10:20]) + 50


@linux_only
def test_a_killed_job_leaves_no_blender_and_ends_as_an_unbroken_one_does(cli, tmp_path):
    def survivors():
        mark, found = f"SEQSYM_CACHE={tmp_path}/".encode(), []
        for process in Path("/proc").glob("[0-9]*/environ"):
            try:
                found += [process] * (mark in process.read_bytes())
            except OSError:
                continue
        return found

    worker_id()  # This starts our own worker, which must not be counted.
    command = "generate shapenet --source sample --split test --count 16 --length 3 --shard-size 2"
    command += " --set render.size=16"
    ours, process = set(survivors()), start(f"{command} --workers 2 --out killed")
    wait_until(Path("killed/test-000001.tar").exists)
    assert len(set(survivors()) - ours) >= 4
    process.kill()
    process.communicate(timeout=60)
    wait_until(lambda: set(survivors()) <= ours)
    cli(command, "--workers 1 --out killed")
    cli(command, "--workers 1 --out unbroken")
    assert contents("killed") == contents("unbroken")


def test_from_a_shapenet_zip_to_training(cli):
    names = [model_id("good"), model_id("good", "test")]
    for name in names:
        folder = Path("03001627", name)
        for part in ("models", "images"):
            (folder / part).mkdir(parents=True)
        Image.new("RGB", (4, 4), (0, 200, 0)).save(folder / "images/texture0.png")
        boxes = obj_lines("model_normalized", [[((0, 3), (0, 2), (0, 1))]])
        (folder / "models/model_normalized.obj").write_text("\n".join(boxes) + "\n")
        (folder / "models/model_normalized.mtl").write_text(
            "newmtl part0\nmap_Kd ../images/texture0.png\n"
        )
    Path("03001627", model_id("empty")).mkdir()
    shutil.make_archive("zips/03001627", "zip", ".", "03001627")
    cli("generate shapenet --source zips --count 4 --set render.size=32 --workers 1 --out d")
    (flaw,) = read_json("d/manifest.json")["flaws"]
    assert (flaw["model"], flaw["replacement"]) == (model_id("empty"), names[0])
    frames = StoredSplit(Path("d"), read_manifest(Path("d")), "train").batch(range(4)).frames
    assert frames.float().mean(dim=(0, 1, 2, 3)).argmax() == 1
    run = cli(
        "bench --method msp --dataset shapenet --data d --tier quick --steps 2 --set batch_size=2"
    )
    assert "copy-last" in run.stdout
