import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import jaxrl
from jaxrl.storage.files import FORMAT

FOLDERS = [Path(__file__).parents[1] / f"fixtures/format-{n}" for n in range(1, FORMAT + 1)]


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda folder: folder.name)
class TestEachFormat:
    def test_its_policies_act_as_they_did(self, folder):
        for name, then in json.loads((folder / "actions.json").read_text()).items():
            action = jaxrl.load_policy(folder / name).act(then["obs"])
            np.testing.assert_allclose(action, then["action"], atol=1e-5)

    def test_its_run_is_read_and_finished(self, folder, tmp_path):
        stopped = jaxrl.load_run(folder / "run")
        assert jaxrl.read_history(folder / "run").metrics["steps"].tolist() == [stopped.steps]
        finished = jaxrl.resume(shutil.copytree(folder / "run", tmp_path / "run"), progress=False)
        assert (stopped.steps, finished.steps) == (128, 768)
        assert finished.metrics["loss"][0] == stopped.metrics["loss"][0]
