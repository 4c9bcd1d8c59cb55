from pathlib import Path

import pytest

from seqsym import SeqsymError
from seqsym.files import RECIPES
from seqsym.generators.catalog import built_in, load_recipe, parse_recipe
from seqsym.settings import parse_assignments, parse_sweep


@pytest.mark.parametrize(
    ("name", "frames", "lengths", "paper"),
    [
        ("mnist", (2, 1), (10, 20), (50_000, 2, 3)),
        ("mnist-spin", (2, 1), (10, 20), (50_000, 2, 3)),
        ("mnist-bg-4", (2, 1), (10, 20), (100_000, 4, 3)),
        ("mnist-bg", (2, 1), (10, 20), (200_000, 4, 3)),
        ("mnist-accel", (5, 5), (20, 20), (100_000, 2, 3)),
        ("3dshapes", (2, 1), (8, 8), (50_000, 1, 3)),
        ("smallnorb", (2, 1), (6, 6), (50_000, 1, 4)),
        ("shapenet", (5, 5), (10, 10), (200_000, 1, 5)),
    ],
)
def test_built_in_recipes_follow_the_protocol(name, frames, lengths, paper):
    recipe = load_recipe(name)
    assert (recipe.context, recipe.predicted) == frames
    assert (recipe.lengths.test, recipe.lengths.long) == lengths
    assert (recipe.paper.steps, recipe.paper.width, recipe.paper.blocks) == paper
    assert list(recipe.counts.model_dump().values())[1:] == [4096, 1024, 1024, 20_000, 5000, 3200]


def test_a_dataset_is_given_by_its_name_or_its_file():
    with pytest.raises(SeqsymError, match="by its name or its file"):
        load_recipe(built_in()["mnist"])


def test_a_recipe_changed_into_another_takes_its_name_and_schedule():
    assert load_recipe("mnist-bg", {"digits": "4"}) == built_in()["mnist-bg-4"]
    assert load_recipe("mnist-bg-4", {"digits": "0-9"}) == built_in()["mnist-bg"]
    assert load_recipe("mnist", {"translation": "off"}) == built_in()["mnist-spin"]


@pytest.mark.parametrize("name", built_in())
def test_a_stored_recipe_reads_back(name):
    recipe = built_in()[name]
    assert parse_recipe(recipe.model_dump(mode="json", by_alias=True), "test") == recipe


def test_a_users_recipe_extends_a_built_in_one():
    Path("slow.toml").write_text('extends = "mnist"\nhue = "off"\n[angle]\nvelocity = 0.1\n')
    expected = load_recipe("mnist", {"hue": False, "angle.velocity": [-0.1, 0.1]})
    assert load_recipe("slow.toml").definition() == expected.definition()
    assert load_recipe("slow.toml").name == "slow"


def test_a_byte_order_mark_and_crlf_change_nothing():
    text = (RECIPES / "mnist.toml").read_text(encoding="utf-8")
    Path("mnist.toml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    assert load_recipe("mnist.toml") == load_recipe("mnist")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("angel = 'off'", r"unknown key 'angel' \(did you mean 'angle'"),
        ("hue.velocty = 1", "did you mean 'hue.velocity'"),
        ("hue.velocity = [1, 0]", "from low to high"),
        ("hue.velocity = 'fast'", "should be a number"),
        ("hue.velocity = nan", "hue.velocity"),
        ("hue = 0.5", "set hue.start or hue.velocity"),
        ("digits = 12", "digits from 0 to 9"),
        ("digits = '5-3'", "digits from 0 to 9"),
        ("digits = []", "digits from 0 to 9"),
        ("context = 10", "lengths must be over the 10 context frames"),
        ("name = '../elsewhere'", "'name'"),
        ("family = 'mnst'", "Did you mean 'mnist'"),
        ("digits = ", "not valid TOML"),
    ],
)
def test_mistakes_are_named(line, message):
    Path("mine.toml").write_text(f'extends = "mnist"\n{line}\n')
    with pytest.raises(SeqsymError, match=message):
        load_recipe("mine.toml")


def test_values_on_the_command_line():
    given = ["a=1e-3", "b = off", "c=[0, 2pi]", "d=3,4", "e=false"]
    parsed = {"a": 0.001, "b": "off", "c": [0, "2pi"], "d": "3,4", "e": False}
    assert parse_assignments(given) == parsed
    assert parse_sweep(["a=1,2", "b=[0,1],off", 'c="3,4",5']) == {
        "a": [1, 2],
        "b": [[0, 1], "off"],
        "c": ["3,4", 5],
    }
