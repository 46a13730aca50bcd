import itertools

import numpy as np
import pytest

import jaxrl
from jaxrl.storage import files, history, run_folder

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
    read = jaxrl.read_history(run)
    assert read.axes == {} and read.config["kind"] == "run"
    assert_rows(read.metrics, 3)


def rewrite(folder, change):
    """Apply `change` to the rows below the header, and leave out the last newline."""
    header, *rows = (folder / "metrics.csv").read_text().splitlines()
    (folder / "metrics.csv").write_text("\n".join([header, *change(rows)]))


def test_a_file_cut_anywhere_gives_its_whole_rows_and_no_wrong_number(tmp_path):
    rows = {name: ROWS[name] for name in ("iteration", "steps", "double")}
    files.write_document(tmp_path / "config.json", "run", {"steps": 9})
    run_folder.write_metrics(tmp_path, rows, append=False)
    text = (tmp_path / "metrics.csv").read_text()
    for end in range(len(text)):
        (tmp_path / "metrics.csv").write_text(text[:end])
        metrics, whole = jaxrl.read_history(tmp_path).metrics, max(text[:end].count("\n") - 1, 0)
        assert metrics["steps"].tolist() == rows["steps"][: len(metrics["steps"])].tolist()
        doubles = metrics.get("double", np.zeros(0))
        assert doubles[:whole].tolist() == rows["double"][:whole].tolist()
        assert np.isnan(doubles[whole:]).all()


@pytest.mark.parametrize("order", [[0, 1, 2], [2, 0, 1]])
@pytest.mark.parametrize("saved", ["checkpoints/3", "policy"])
def test_a_runs_rows_count_in_any_order_and_without_a_last_newline(run, order, saved):
    files.write_document(run / "config.json", "run", {"steps": 9})
    (run / saved).mkdir(parents=True)
    rewrite(run, lambda rows: [rows[i] for i in order])
    assert_rows(jaxrl.read_history(run).metrics, 3)


@pytest.fixture
def sweep(tmp_path):
    """Two settings and two seeds of two iterations, whose scores count from 0 to 7."""
    axes = {"lr": [1e-5, 1.0], "on": [True], "hidden": [[8, 8]], "seed": [0, 1]}
    files.write_document(tmp_path / "config.json", "sweep", {"axes": axes})
    text = ""
    for run, values in enumerate(itertools.product(*axes.values())):
        rows = {"iteration": np.arange(2), "steps": np.array([4, 8])}
        rows["score"] = np.arange(2) + 2 * run
        text += history.lines(rows, dict(zip(axes, values, strict=True)))
    (tmp_path / "metrics.csv").write_text(history.header(rows, axes) + text)
    return tmp_path


def test_a_sweeps_rows_are_matched_by_their_columns(sweep):
    def respelt(row):
        return row.replace("1e-05", "1.00E-05").replace("1.0,True", "1,TRUE")

    rewrite(sweep, lambda rows: map(respelt, reversed(rows)))
    scores = jaxrl.read_history(sweep).metrics["score"]
    np.testing.assert_array_equal(scores, np.arange(8.0).reshape(2, 1, 1, 2, 2), strict=True)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:-1], r"no row for lr=1.0, on=True, .* seed=1, iteration=1\."),
        (lambda rows: rows[4:], "no row for lr=1e-05.*seed=0, iteration=0, and likewise for 3"),
        (lambda rows: [*rows, rows[2]], "several rows for lr=1e-05.*seed=1, iteration=0"),
        (lambda rows: [x.replace("1.0,", "2,") for x in rows], "lr must be one of 1e-05, 1.0"),
        (lambda rows: [rows[0] + "%", *rows[1:]], "score on line 2 must be a number; got '0%'"),
        (lambda rows: [rows[0] + ",5", *rows[1:]], "line 2 has 8 cells, not 7"),
    ],
)
def test_rows_that_do_not_fit_are_named(sweep, change, message):
    rewrite(sweep, change)
    with pytest.raises(jaxrl.StorageError, match=message):
        jaxrl.read_history(sweep)


def test_a_runs_missing_row_is_named(run):
    rewrite(run, lambda rows: rows[::2])
    with pytest.raises(jaxrl.StorageError, match="no row for iteration=1"):
        jaxrl.read_history(run)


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
