import io
import json
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from seqsym import SeqsymError
from seqsym.generators.shapenet import mesh_layouts, meshes
from seqsym.generators.shapenet.mesh_layouts import BrokenModel, mesh_file
from seqsym.generators.shapenet.meshes import load_meshes, part_of

IDS = {f"{n:032x}": ("02691156", "03001627")[n % 2] for n in range(40)}


def write(path, content="mesh"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(content)


def v2(root):
    for name, synset in IDS.items():
        write(f"{root}/{synset}/{name}/models/model_normalized.obj", name)
        write(f"{root}/{synset}/{name}/images/texture0.jpg")
        write(f"{root}/{synset}/{name}/models/._model_normalized.obj")
    return root


def v1(root):
    for name, synset in IDS.items():
        write(f"{root}/ShapeNetCore.v1/{synset}/{name}/model.obj", name)
    return root


def zips(root):
    """Write two zips, of which only one has its category's folder inside."""
    v2("loose")
    shutil.make_archive(f"{root}/02691156", "zip", "loose", "02691156")
    shutil.make_archive(f"{root}/03001627", "zip", "loose/03001627")
    return root


def one_zip(root):
    return shutil.make_archive(root, "zip", ".", v2("ShapeNetCore.v2"))


def glb_edition(root):
    for name, synset in IDS.items():
        write(f"{root}/{'airplane' if synset == '02691156' else 'chair'}/{name}.glb", name)
    return root


def kubric_archives(root):
    Path(root).mkdir()
    for name, synset in IDS.items():
        with tarfile.open(f"{root}/{synset}_{name}.tar.gz", "w:gz") as archive:
            for member in ("collision_geometry.obj", "data.json", "visual_geometry.glb"):
                entry = tarfile.TarInfo(f"{synset}_{name}/" * (name < "1") + member)
                entry.size = len(name)
                archive.addfile(entry, io.BytesIO(name.encode()))
    return root


def kubric_manifest(root):
    assets = {f"{synset}/{name}": {} for name, synset in [*IDS.items(), ("absent", "03001627")]}
    path = f"{kubric_archives(root)}/manifest.json"
    write(f"{root}/03001627_unlisted.tar.gz")
    write(path, json.dumps({"data_dir": "gs://bucket/ShapeNetCore.v2", "assets": assets}))
    return path


def all_models(source):
    return {model.id: model for part in load_meshes(source).parts.values() for model in part}


@pytest.mark.parametrize(
    "form", [v1, v2, zips, one_zip, glb_edition, kubric_archives, kubric_manifest]
)
def test_every_form_has_the_same_models_labels_and_parts(form):
    found, expected = load_meshes(form("source")), load_meshes(v2("expected"))
    for part, models in found.parts.items():
        assert [model.id for model in models] == [model.id for model in expected.parts[part]]
        assert models
        for model in models:
            assert found.categories.index(model.category) == int(model.id, 16) % 2
            assert mesh_file(model, scratch(model.id)).read_text() == model.id


def scratch(name="one"):
    Path("scratch", name).mkdir(parents=True)
    return Path("scratch", name)


def test_only_the_one_model_leaves_a_zip_and_with_its_textures():
    model, folder = all_models(zips("source"))[f"{2:032x}"], scratch()
    assert (mesh_file(model, folder).parent / "../images/texture0.jpg").is_file()
    assert len([path for path in folder.rglob("*") if path.is_file()]) == 2
    assert load_meshes("source").info == load_meshes("loose").info


def test_any_folder_of_meshes():
    for name in (
        "cars/a/scene.gltf",
        "cars/b/scene.gltf",
        "Lamp é.OBJ",
        "toys/x.glb",
        ".git/y.obj",
    ):
        write(f"mine/{name}")
    found = {name: model.category for name, model in all_models("mine").items()}
    assert found == {"cars/a/scene": "cars", "cars/b/scene": "cars", "Lamp é": "", "toys/x": "toys"}
    assert not load_meshes("mine").info.published


def test_an_id_in_two_categories_counts_once():
    write(f"{v2('source')}/04379243/{0:032x}/models/model_normalized.obj")
    models = [model for part in load_meshes("source").parts.values() for model in part]
    assert sorted((model.id, model.category) for model in models) == sorted(IDS.items())


@given(st.text(max_size=8))
def test_a_tenth_of_any_ids_is_for_testing(prefix):
    assert 25 < sum(part_of(f"{prefix}{n}") == "test" for n in range(500)) < 80


def test_shapenetcore_is_known_by_its_size(monkeypatch):
    monkeypatch.setattr(meshes, "CORE_CATEGORIES", 2)
    assert load_meshes(v2("source")).info.name == "custom-meshes"
    monkeypatch.setattr(meshes, "CORE_MODELS", 40)
    assert (load_meshes("source").info.name, load_meshes("source").info.published) == (
        "shapenet",
        True,
    )


def test_the_sample_has_every_kind_in_both_parts():
    sample = load_meshes("sample")
    assert sample.info.is_sample
    for models in sample.parts.values():
        assert {model.category for model in models} == {"chair", "plane", "table"}


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("03001627/x/images/a.jpg", b"", "folder has no OBJ"),
        ("x.glb", b"glTF\2\0\0\0\xff\xff\0\0", "x.glb is cut off"),
        ("x.glb", b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        ("03001627_x.tar.gz", b"\x1f\x8b\x08\0", "archive is cut off or corrupt"),
        ("x.obj", bytes(101), "over the limit"),
    ],
)
def test_a_broken_model_has_a_reason(name, content, reason, monkeypatch):
    monkeypatch.setattr(mesh_layouts, "MAX_MODEL_BYTES", 100)
    write(f"source/{name}")
    Path("source", name).write_bytes(content)
    with pytest.raises(BrokenModel, match=reason):
        mesh_file(all_models("source")["x"], scratch())


def test_an_empty_folder_or_a_corrupt_member_of_a_zip_is_one_broken_model():
    with zipfile.ZipFile("03001627.zip", "w") as archive:
        archive.mkdir("03001627/empty")
        archive.writestr("03001627/bad/model.obj", "vertices")
    path = Path("03001627.zip")
    path.write_bytes(path.read_bytes().replace(b"vertices", b"vortices"))
    for name, reason in (("empty", "folder has no OBJ"), ("bad", "corrupt")):
        with pytest.raises(BrokenModel, match=reason):
            mesh_file(all_models(path)[name], scratch(name))


@pytest.mark.parametrize(
    ("name", "cause"), [("03001627.zip", "cut off, or is no zip"), ("a.json", "not a manifest")]
)
def test_a_source_that_cannot_be_listed_is_refused(name, cause):
    write(name, "[]")
    with pytest.raises(SeqsymError, match=cause):
        load_meshes(name)


def test_zips_that_are_unpacked_into_folders_of_their_own_name_keep_their_models(capsys):
    for name, synset in IDS.items():
        write(f"doubled/{synset}/{synset}/{name}/models/model_normalized.obj", name)
    for source in ("doubled", shutil.make_archive("doubled", "zip", "doubled")):
        assert load_meshes(source).info == load_meshes(v2("plain")).info
    assert f"Found {len(IDS)} model(s) in 2 category(ies) in doubled" in capsys.readouterr().err
