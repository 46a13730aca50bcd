from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

FOLDER = Path(__file__).parents[1] / "notebooks"
# What each must print or show, even at its toy size.
EXPECTED = {
    "gae_and_lambda": [
        "terminated 0 times, truncated 1 time",
        "lambda 0: mean -6.39, standard deviation 2.93",
        "lambda 0.99: mean -247.2",
        "standard deviation 73.1",
        "image/png",
    ],
    "diagnose_a_broken_run": [
        "advantage_drift",
        "truncation_as_termination",
        "No findings.",
        "rewards holds nan at step 17, environment 3",
    ],
    "maddpg_on_simple_spread": ["observations (3, 18)", "return per agent", "image/gif"],
    "ppo_against_sac": ["on fresh seeds", "equal: True", "begin{tabular}", "image/png"],
    "your_own_loop": ["iteration  0: return", "the pole fell", "text/html"],
}


@pytest.mark.parametrize("name", sorted(path.stem for path in FOLDER.glob("*.ipynb")))
def test_a_notebook_runs(name, tmp_path, monkeypatch):
    monkeypatch.setenv("JAXRL_SMALL", "1")
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("MPLBACKEND", "module://matplotlib_inline.backend_inline")
    notebook = nbformat.read(FOLDER / f"{name}.ipynb", as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells), "Clear the outputs."
    if "needs gymnax" in notebook.cells[0].source:
        pytest.importorskip("gymnax")
    local = Config(KernelManager={"transport": "ipc", "ip": str(tmp_path / "k")})  # no open port
    NotebookClient(notebook, timeout=600, config=local).execute(cwd=str(tmp_path))
    shown = str([cell.get("outputs") for cell in notebook.cells])
    assert [text for text in EXPECTED[name] if text not in shown] == []
