import numpy as np
import pytest

import jaxrl
from jaxrl.storage import files, run_folder

ROWS = {
    "iteration": np.arange(3),
    "steps": np.array([1, 2, 2**40 + 1]),
    'loss, "mine"': np.float32([np.nan, -np.inf, 1 / 3]),
    "matrix": np.random.default_rng(0).normal(size=(3, 2, 11)).astype(np.float32),
    "double": np.array([0.1, 1e-300, np.pi]),
    "flag": np.array([True, False, True]),
}


@pytest.fixture
def run(tmp_path):
    files.write_document(tmp_path / "config.json", "run", {})
    run_folder.write_metrics(tmp_path, {n: x[:1] for n, x in ROWS.items()}, append=False)
    run_folder.write_metrics(tmp_path, {n: x[1:] for n, x in ROWS.items()}, append=True)
    return tmp_path


def assert_rows(metrics, count):
    assert list(metrics) == list(ROWS)
    for name, x in ROWS.items():
        np.testing.assert_array_equal(metrics[name].astype(x.dtype), x[:count], strict=True)


def test_rows_read_back_to_the_same_bits(run):
    history = jaxrl.read_history(run)
    assert history.axes == {} and history.config["kind"] == "run"
    assert_rows(history.metrics, 3)


def test_a_file_cut_anywhere_gives_its_whole_rows(run):
    text = (run / "metrics.csv").read_text()
    for end in range(0, len(text), 7):
        (run / "metrics.csv").write_text(text[:end])
        metrics = jaxrl.read_history(run).metrics
        if lines := text[:end].count("\n"):
            assert_rows(metrics, lines - 1)
        else:
            assert metrics["steps"].shape == (0,)


def test_a_run_without_metrics_has_no_rows(run):
    (run / "metrics.csv").unlink()
    assert jaxrl.read_history(run).metrics["steps"].shape == (0,)


def test_a_file_saved_on_windows_is_read(run):
    text = (run / "metrics.csv").read_text()
    (run / "metrics.csv").write_text(text + ",,,\n\n", "utf-8-sig", newline="\r\n")
    assert_rows(jaxrl.read_history(run).metrics, 3)


def test_other_forms_are_refused(run):
    path = run / "metrics.csv"
    path.write_text(path.read_text().replace(",", ";"))
    with pytest.raises(jaxrl.StorageError, match="commas"):
        jaxrl.read_history(run)
    with pytest.raises(jaxrl.InputError, match="holds no run or sweep"):
        jaxrl.read_history(run / "elsewhere")
