import json
import resource
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.storage import bundle, files
from tests.experiments.runs import assert_same, snapshot

NOISE = {"x": np.random.default_rng(0).random(100_000)}


@pytest.fixture
def saved(tmp_path):
    bundle.save(tmp_path / "b", "policy", {"n": 1}, NOISE)
    return tmp_path / "b"


def test_every_kind_of_array_comes_back(tmp_path):
    tree = {
        "a/b": {"c.d": np.arange(6).reshape(2, 3).T, "": np.float64(1e-300)},
        "empty": np.zeros((0, 3), np.float32),
        "half": jnp.ones(2, jnp.bfloat16),
        "keys": (jax.random.split(jax.random.key(1)), jax.random.key(2, impl="rbg")),
        "flags": np.array([True, False]),
        "large/one": jnp.arange(50_000).astype(jnp.bfloat16),
    }
    bundle.save(tmp_path, "policy", {"é": [1.5]}, bundle.by_path(tree))
    about, arrays = bundle.load(tmp_path, "policy")
    assert about == {"é": [1.5]}
    assert_same(arrays, bundle.by_path(tree))
    assert arrays["['flags']"].flags.writeable


def test_a_second_save_replaces_the_first_and_spares_other_files(saved):
    (saved / "notes.txt").write_text("mine")
    bundle.save(saved, "policy", {"n": 2}, {"y": np.ones(1)})
    assert bundle.load(saved, "policy") == ({"n": 2}, {"y": 1})
    assert (saved / "notes.txt").read_text() == "mine"
    assert len(list(saved.glob("arrays-*"))) == 1


@pytest.mark.parametrize("name", ["notes.txt", "manifest.json"])
def test_a_folder_of_other_files_is_left_alone(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(jaxrl.JaxrlError, match=r"other files|not from jaxrl"):
        bundle.save(tmp_path, "policy", {}, NOISE)
    assert [path.name for path in tmp_path.iterdir()] == [name]
    with pytest.raises(jaxrl.InputError, match="is a file"):
        bundle.save(tmp_path / name, "policy", {}, NOISE)


def _largest(folder):
    return max(snapshot(folder), key=lambda path: path.stat().st_size)


def _flip(folder):
    data = bytearray(_largest(folder).read_bytes())
    data[len(data) // 2] ^= 1
    _largest(folder).write_bytes(data)


def _edit(folder, **changes):
    path = folder / bundle.MANIFEST
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    "damage",
    [
        _flip,
        lambda folder: _largest(folder).write_bytes(b""),
        lambda folder: shutil.rmtree(next(folder.glob("arrays-*"))),
        lambda folder: (folder / bundle.MANIFEST).write_text('{"kind": "pol'),
        lambda folder: _edit(folder, about={"n": 2}),
    ],
)
def test_damage_is_detected(saved, damage):
    damage(saved)
    with pytest.raises(files.DamagedError, match="damaged"):
        bundle.load(saved, "policy")


def test_a_newer_format_is_neither_read_nor_replaced(saved):
    _edit(saved, format=files.FORMAT + 1)
    with pytest.raises(jaxrl.StorageError, match="Upgrade jaxrl"):
        bundle.load(saved, "policy")
    with pytest.raises(jaxrl.StorageError, match="Upgrade jaxrl"):
        bundle.save(saved, "policy", {}, NOISE)


@pytest.mark.parametrize("room", [100, 50_000])
def test_a_full_disk_loses_nothing(saved, room):
    before, limits = snapshot(saved), resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))  # larger writes now fail
    try:
        with pytest.raises(jaxrl.StorageError, match=r"Could not write.*free space"):
            bundle.save(saved, "policy", {"n": 2}, NOISE)
        with pytest.raises(jaxrl.StorageError, match=r"Could not write.*free space"):
            files.write_file(saved / bundle.MANIFEST, bytes(room + 1))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert snapshot(saved) == before


def test_mismatch_names_the_array():
    stored = {"a": np.zeros(2, np.float32)}
    assert bundle.mismatch(stored, {"a": jax.ShapeDtypeStruct((2,), np.float32)}) is None
    assert "float32[2] but should be float32[3]" in bundle.mismatch(stored, {"a": jnp.zeros(3)})
    assert "should be int32[2]" in bundle.mismatch(stored, {"a": jnp.zeros(2, int)})
    assert "a was saved as float32[2] but should be absent" in bundle.mismatch(stored, {})
