import json
import resource
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxrl
from jaxrl.storage import blocks, bundle, files
from tests.experiments.runs import assert_same, snapshot

FORMAT_1 = Path(__file__).parents[1] / "fixtures/format-1/policy"
NOISE = {"x": np.random.default_rng(0).random(100_000)}


@pytest.fixture
def saved(tmp_path):
    bundle.save(tmp_path / "b", "policy", {"n": 1}, NOISE)
    return tmp_path / "b"


@pytest.mark.parametrize("block_bytes", [20, 2**24])
def test_every_kind_of_array_comes_back(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", block_bytes)
    tree = {
        "a/b": {"c.d": np.arange(6).reshape(2, 3).T, "": np.float64(1e-300)},
        "empty": np.zeros((0, 3), np.float32),
        "strided": np.arange(40)[::2],
        "scalar": jnp.bfloat16(3),
        "half": jnp.ones(2, jnp.bfloat16),
        "keys": (jax.random.split(jax.random.key(1)), jax.random.key(2, impl="rbg")),
        "flags": np.array([True, False]),
        "large/one": jnp.arange(55).astype(jnp.bfloat16),
    }
    bundle.save(tmp_path, "policy", {"é": [1.5]}, bundle.by_path(tree))
    stored = bundle.load(tmp_path, "policy")
    arrays = stored.arrays
    assert (stored.about, stored.format) == ({"é": [1.5]}, files.FORMAT)
    assert_same(arrays, bundle.by_path(tree))
    assert arrays["['flags']"].flags.writeable


def test_a_second_save_replaces_the_first_and_spares_other_files(saved):
    (saved / "notes.txt").write_text("mine")
    bundle.save(saved, "policy", {"n": 2}, {"y": np.ones(1)})
    assert bundle.load(saved, "policy") == bundle.Bundle({"n": 2}, {"y": 1}, files.FORMAT)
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
        lambda folder: next(folder.glob("arrays-*")).unlink(),
        lambda folder: (folder / bundle.MANIFEST).write_text('{"kind": "pol'),
        lambda folder: _edit(folder, about={"n": 2}),
    ],
)
def test_damage_is_detected(saved, damage):
    damage(saved)
    with pytest.raises(files.DamagedError, match="damaged"):
        bundle.load(saved, "policy")
    bundle.save(saved, "policy", {"n": 3}, NOISE)
    assert bundle.load(saved, "policy").about == {"n": 3}


@pytest.mark.parametrize("spoil", [lambda x: x[:-1], lambda x: x + 1])
def test_a_save_that_reads_back_wrong_replaces_nothing(saved, monkeypatch, spoil):
    before, write = snapshot(saved), bundle._write
    monkeypatch.setattr(bundle, "_write", lambda place, stream: write(place, map(spoil, stream)))
    with pytest.raises(jaxrl.StorageError, match="does not read back"):
        bundle.save(saved, "policy", {"n": 2}, NOISE)
    assert snapshot(saved) == before


@pytest.mark.parametrize("name", ["RL [2027]", "a\\b", "*?{0}%s#é"])
def test_any_path_works_and_is_not_stored(tmp_path, name):
    folder = shutil.copytree(FORMAT_1, tmp_path / name / "policy")
    next(folder.glob("arrays-*/manifest.ocdbt")).unlink()  # as 0.1.0 left it under such a path
    old = bundle.load(folder, "policy")
    assert old.format == 1
    assert_same(old.arrays, bundle.load(FORMAT_1, "policy").arrays)
    bundle.save(folder, "policy", old.about, old.arrays)
    assert_same(bundle.load(folder, "policy").arrays, old.arrays)
    assert sorted(path.suffix for path in snapshot(folder)) == [".json", ".npz"]
    assert not any(tmp_path.name.encode() in data for data in snapshot(folder).values())


def test_arrays_that_format_1_put_astray_are_found(tmp_path):
    folder = shutil.copytree(FORMAT_1, tmp_path / "a\\b")
    (place,) = folder.glob("arrays-*")
    shutil.move(place, tmp_path / f"a/b/{place.name}.orbax-checkpoint-tmp")
    assert_same(bundle.load(folder, "policy").arrays, bundle.load(FORMAT_1, "policy").arrays)


@pytest.mark.parametrize("devices", [1, 2])
def test_a_large_array_crosses_host_memory_a_block_at_a_time(tmp_path, monkeypatch, devices):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 2**18)
    mesh = jax.sharding.Mesh(jax.devices("cpu")[:devices], ("x",))
    sharding = jax.NamedSharding(mesh, jax.P(None, "x"))
    x = jax.device_put(np.arange(2**22, dtype=np.int32).reshape(-1, 4), sharding)
    like = {"x": jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding)}
    tracemalloc.start()
    try:
        bundle.save(tmp_path, "checkpoint", {}, {"x": x})
        loaded = bundle.load(tmp_path, "checkpoint", like).arrays["x"]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < x.nbytes / 4 and loaded.sharding.is_equivalent_to(sharding, 2)
    np.testing.assert_array_equal(loaded, x)


def test_saving_and_loading_leave_the_programs_logging_alone(tmp_path):
    program = f"""
import logging, jaxrl
from tests.experiments import runs
jaxrl.load_policy({str(FORMAT_1)!r})
runs.fit({str(tmp_path)!r}, 1, env=runs.spread())
jaxrl.load_policy({str(tmp_path)!r})
print(logging.root.handlers)
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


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
