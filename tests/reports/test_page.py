import base64
import json
import re
import shutil
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
from matplotlib.figure import Figure

import jaxrl

AGENT = jaxrl.PPO(
    num_envs=4, rollout_steps=25, epochs=1, minibatches=1, actor_hidden=(), critic_hidden=()
)
ENV, STEPS = jaxrl.make("simple_spread", N=2), 2000


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.images = set(), "", {}
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        attributes = dict(attributes)
        assert "href" not in attributes
        if "src" in attributes:
            data = attributes["src"].removeprefix("data:image/svg+xml;base64,")
            self.images[attributes["alt"]] = base64.b64decode(data, validate=True).decode()

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data)


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "a"
    return folder, jaxrl.fit(AGENT, ENV, 0, steps=STEPS, out=folder)


@pytest.fixture
def folder(fitted, tmp_path):
    return shutil.copytree(fitted[0], tmp_path / "<i>x & $y$")


@pytest.fixture(scope="module")
def runs():
    return jaxrl.sweep(AGENT, ENV, 0, steps=STEPS, seeds=3, grid={"critic_lr": [0.01, 1e30]})


def test_a_folder_gets_a_page_in_which_names_stay_text(folder):
    config = json.loads((folder / "config.json").read_text())
    config["env"]["name"] = "<b>x</b>"
    (folder / "config.json").write_text(json.dumps(config))
    assert jaxrl.report(str(folder)) == folder / "report.html"
    page = Page(folder / "report.html")
    assert not page.tags & {"b", "i", "script", "link"}
    assert "<i>x & $y$" in page.text and "PPO on <b>x</b> · 2,000 steps" in page.text
    assert {"Episode return per agent", "TD errors: RMS", "Advantage distribution"} <= {
        *page.images
    }


@pytest.mark.parametrize("lines", [None, 1, 2])
def test_a_killed_run_gets_its_page(folder, lines):
    table = folder / "metrics.csv"
    kept = table.read_text().splitlines(keepends=True)
    table.unlink() if lines is None else table.write_text("".join(kept[:lines]) + kept[lines][:9])
    text = Page(jaxrl.report(folder)).text
    assert f"{100 * (lines == 2)} of 2,000 steps" in text and "too few iterations" in text


def test_a_sweep_shows_its_scores_and_what_diverged(runs, tmp_path):
    text = Page(jaxrl.report(runs, out=tmp_path / "new" / "sweep.html")).text
    assert "diverged critic_lr=1e+30 · 3 of 3 seeds" in text
    assert f"critic_lr=0.01 {runs.summary().rows[0].iqm:.4g}" in text
    assert not re.search(r"\bnan\b", text)


def test_a_diverged_run_gets_its_page(runs, tmp_path):
    run = runs.select(critic_lr=1e30, seed=0)
    text = Page(jaxrl.report(run, out=tmp_path / "run.html")).text
    assert run.state.divergence.describe() in text


def test_a_page_replaces_nothing_but_a_page(fitted, folder):
    before = (folder / "metrics.csv").read_bytes()
    for name, message in ("metrics.csv", "cannot be metrics.csv"), ("config.json", r"\.html"):
        with pytest.raises(jaxrl.InputError, match=message):
            jaxrl.report(folder, out=folder / name)
    assert (folder / "metrics.csv").read_bytes() == before
    with pytest.raises(jaxrl.InputError, match="out is needed"):
        jaxrl.report(fitted[1])
    with pytest.raises(jaxrl.InputError, match="holds no run"):
        jaxrl.report(folder.parent)
    with pytest.raises(jaxrl.InputError, match="source must be"):
        jaxrl.report(fitted[1].policy, out=folder / "a.html")


def test_a_run_and_its_folder_plot_the_same_curve(fitted):
    folder, run = fitted
    for source in folder, run:
        (line,) = jaxrl.plot_metric(source).axes[0].lines
        np.testing.assert_allclose(line.get_xdata(), np.arange(1, 21) * 100)
        np.testing.assert_allclose(line.get_ydata(), run.metrics["episode_return"], rtol=1e-6)


def test_seeds_make_a_median_and_a_band(runs):
    seeds = runs.metrics["entropy"][0]
    stacked = jax.tree.map(
        lambda *x: jax.numpy.stack(x), *(runs.select(critic_lr=0.01, seed=i) for i in range(3))
    )
    for source in runs, stacked:
        ax = Figure().add_subplot()
        assert jaxrl.plot_metric(source, "entropy", ax=ax) is ax.figure
        np.testing.assert_allclose(ax.lines[0].get_ydata(), np.median(seeds, 0), rtol=1e-6)
        band = ax.collections[0].get_paths()[0].vertices[:, 1]
        assert band.min() == pytest.approx(np.quantile(seeds, 0.1, axis=0).min())


def test_the_histogram_is_drawn_over_time(fitted, runs):
    image = jaxrl.plot_advantages(fitted[1]).axes[0].images[0].get_array()
    np.testing.assert_allclose(image.filled(0).T, fitted[1].metrics["advantage_histogram"], 1e-5)
    with pytest.raises(jaxrl.InputError, match=r"one of 'critic_lr=0\.01'"):
        jaxrl.plot_advantages(runs)
    with pytest.raises(jaxrl.InputError, match="Did you mean 'entropy'"):
        jaxrl.plot_metric(runs, "entrpy")


def test_a_label_is_not_read_as_mathematics(runs):
    named = type(runs)(**vars(runs) | {"axes": {"x": (r"$\bad$", "b"), "seed": (0, 1, 2)}})
    for figure in jaxrl.plot_statistics(named), jaxrl.plot_advantages(named, setting=r"x=$\bad$"):
        assert figure._repr_png_().startswith(b"\x89PNG")
