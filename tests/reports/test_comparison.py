import csv
import html.parser
import io
import json

import numpy as np
import pytest
import scipy.stats
from flax import struct
from markdown_it import MarkdownIt

import jaxrl
from jaxrl.training.summary import stratified
from tests.envs.test_parameters import Wage
from tests.training.toys import Climber, Target

NASTY = r"=1+1|<script>a</script> $x_1$ & 50% \input{x} [a](b) *c*"


def folder(path, agent, env, final, seed=0, steps=2000, **settings):
    """A run whose return climbs to `final` by halfway, at a second for each 100 steps."""
    path.mkdir(parents=True)
    described = {"agent": {"class": agent, **settings}, "env": {"name": env, "options": {}}}
    (path / "config.json").write_text(
        json.dumps({"kind": "run", "format": 2, "steps": steps, **described})
    )
    rows = [(i, 100 * (i + 1), i + 1, 1, final * min(i / 10, 1)) for i in range(steps // 100)]
    lines = [
        "iteration,steps,seconds,episodes,episode_return",
        *(",".join(map(str, x)) for x in rows),
    ]
    (path / "metrics.csv").write_text("\n".join(lines) + "\n")
    return path


def test_the_estimate_and_its_interval_agree_with_scipy():
    tasks = list(np.random.default_rng(0).lognormal(np.arange(4)[:, None] / 4, size=(4, 10)))

    def statistic(*samples, axis=-1):
        return scipy.stats.trim_mean(np.concatenate(samples, axis), 0.25, axis)

    theirs = scipy.stats.bootstrap(tasks, statistic, method="percentile", n_resamples=20_000, rng=1)
    estimate, low, high = stratified(tasks)
    assert estimate == pytest.approx(statistic(*tasks))
    assert (low, high) == pytest.approx(theirs.confidence_interval, abs=0.05 * (high - low))


def test_intervals_cover_the_truth_at_about_their_rate():
    rng, means = np.random.default_rng(0), np.array([-1.0, -0.2, 0.2, 1.0])  # so the truth is 0
    _, low, high = stratified(list(rng.normal(means[:, None, None], 0.5, (4, 300, 15))))
    assert 0.90 <= np.mean((low < 0) & (high > 0)) <= 0.98


def test_a_task_with_more_runs_weighs_no_more():
    assert stratified([np.zeros(2), np.ones(30)])[0] == pytest.approx(0.5)


def test_runs_are_grouped_by_what_differs(tmp_path):
    work = [("PPO", "A", 10 + i, {"lam": 0.9}) for i in range(4)] + [("PPO", "A", 4, {"lam": 0.5})]
    work += [("SAC", env, final, {}) for env, final in [("A", 20), ("A", 20), ("B", -8), ("B", -8)]]
    runs = [folder(tmp_path / str(i), *x[:3], **x[3]) for i, x in enumerate(work)]
    comparison = jaxrl.compare(runs, scales={"B": (-10, 0)})
    assert [(*row[:3], row.runs) for row in comparison.rows] == [
        ("PPO, lam=0.9", "A", 11.5, 4),
        ("PPO, lam=0.5", "A", 4, 1),
        ("SAC", "A", 20, 2),
        ("SAC", "B", -8, 2),
        ("SAC", "All, normalised", pytest.approx(0.6), 4),
    ]
    for x, end in ("steps", 2000), ("seconds", 20):
        panels = jaxrl.plot_metric(runs, x=x).axes
        assert [ax.get_title("left") for ax in panels] == comparison.envs
        assert panels[0].lines[0].get_xydata()[-1].tolist() == [end, 11.5]


def test_a_method_has_one_name_everywhere_and_an_unfinished_run_is_no_seed_of_it(tmp_path):
    work = [("A", 0.9), ("A", 0.5), ("B", 0.9), ("B", 0.9)]
    runs = [folder(tmp_path / str(i), "PPO", env, 5, lam=lam) for i, (env, lam) in enumerate(work)]
    table = runs[-1] / "metrics.csv"
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:4]))
    assert [(row.method, row.env, row.runs) for row in jaxrl.compare(runs).rows] == [
        ("PPO, lam=0.9", "A", 1),
        ("PPO, lam=0.9", "B", 1),
        ("PPO, lam=0.9", "All, normalised", 2),
        ("PPO, lam=0.5", "A", 1),
        ("PPO (unfinished)", "B", 1),
    ]


class Constant(struct.PyTreeNode):
    action: float

    def act(self, obs, key=None):
        return self.action + 0 * obs


def test_a_start_and_an_eval_env_tell_runs_apart():
    class Keeper(Climber):
        def policy(self, state):
            return Constant(state.params)

    work, how = (Keeper(), Wage(), 0), {"steps": 64, "eval_every": 32, "eval_env": Wage(wage=2)}
    first = jaxrl.train(*work, **how)
    others = [jaxrl.train(*work, **how | x) for x in ({"start": first}, {"eval_env": Wage()})]
    rows = jaxrl.compare([first, *others], metric="eval_return").rows
    assert [row[:3] for row in rows if "All" not in row.env] == [
        ("Keeper, start=False", "Wage, eval_env=Wage(wage=2)", 6),
        ("Keeper, start=False", "Wage, eval_env=Wage(wage=1)", 3),
        ("Keeper, start=True", "Wage, eval_env=Wage(wage=2)", 6),
    ]


def test_runs_and_sweeps_in_memory_join_their_folders(tmp_path):
    work, how = (Climber(), Target(), 0), {"steps": 320}
    runs = jaxrl.sweep(*work, **how, seeds=2, grid={"lr": [0, 0.1]})
    jaxrl.fit(*work, **how, out=tmp_path, progress=False)
    rows = jaxrl.compare([runs, tmp_path, trained := jaxrl.train(*work, **how)]).rows
    assert [(row.method, row.env, row.runs) for row in rows] == [
        ("Climber, lr=0", "Target", 2),
        ("Climber, lr=0.1", "Target", 4),
    ]
    assert jaxrl.plot_metric(runs, x="seconds").axes[0].lines[0].get_xdata()[-1] == pytest.approx(
        runs.seconds[0, 0]
    )
    with pytest.raises(jaxrl.InputError, match="needs runs that were timed"):
        jaxrl.plot_metric([trained], x="seconds")
    with pytest.raises(jaxrl.InputError, match="Did you mean 'slope'"):
        jaxrl.compare([runs], metric="slop")


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = set(), []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_the_page_and_in_each_table(tmp_path):
    sources = {NASTY: [folder(tmp_path / str(i), "PPO", NASTY, -i) for i in (1, 2)]}
    page, markdown, latex, table = (
        jaxrl.report(sources, out=tmp_path / f"a.{suffix}").read_text()
        for suffix in ("html", "md", "tex", "csv")
    )
    for seen in Page(page), Page(MarkdownIt().enable("table").render(markdown)):
        assert not seen.tags & {"script", "a", "em"} and seen.texts.count(NASTY) >= 2
    name = (
        r"=1+1\textbar{}\textless{}script\textgreater{}a\textless{}/script\textgreater{} "
        r"\$x\_1\$ \& 50\% \textbackslash{}input\{x\} {[}a{]}(b) {*}c{*}"
    )
    assert rf"{name} & $-$1.5 ($-$2 to $-$1) \\" in latex.splitlines()
    assert list(csv.reader(io.StringIO(table)))[1] == [f"'{NASTY}"] * 2 + [
        "-1.5",
        "-2.0",
        "-1.0",
        "2",
        "0",
    ]
