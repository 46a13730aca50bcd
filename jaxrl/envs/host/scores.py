"""A Gymnasium environment's own count of its episodes, as in `info["episode"]`. No JAX."""

from collections.abc import Callable, Mapping

import gymnasium
from gymnasium.wrappers import RecordEpisodeStatistics

from jaxrl.core.codec import Part
from jaxrl.envs.host.wrappers import wrappers

Score = tuple[float, int]  # an episode's return and length
_ENTRIES = [Part(f"info['episode'][{key!r}]", path=(key,)) for key in "rl"]


def reported_score(info: object) -> Score | None:
    """The score in the info of an episode's last step, if it has one."""
    episode = info.get("episode") if isinstance(info, Mapping) else None
    if episode is None or not (isinstance(episode, Mapping) and {"r", "l"} <= episode.keys()):
        return None
    total, length = (entry.read([episode]).item() for entry in _ENTRIES)
    return total, length


class Scorekeeper:
    """Reads one environment's scores, which wrappers outside the recorder cannot change.

    Attributes:
        active: Whether it records them. If so, only ends that have a score count.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        layers = list(wrappers(env))
        self._recorder = next((w for w in layers if isinstance(w, RecordEpisodeStatistics)), None)
        # Stable-Baselines3's recorder is called Monitor. Any other shows itself by its first score.
        self.active = self._recorder is not None or "Monitor" in [type(w).__name__ for w in layers]

    def reported(self, info: object) -> Score | None:
        """`reported_score`, which shows that the environment records them."""
        score = reported_score(info)
        self.active |= score is not None
        return score

    def so_far(self) -> Score | None:
        """The score of the unfinished episode, if the recorder shows it."""
        if self._recorder is None:
            return None
        return self._recorder.episode_returns, self._recorder.episode_lengths

    def may_go_on(self, truncated: bool) -> bool:
        """Whether an end without a score may be a lost life. `ended_by` then tells."""
        return self.active and (self._recorder is not None or not truncated)

    def ended_by(self, reset: Callable[[], None]) -> Score | None:
        """Call `reset`, and return the score of the episode if that ended it.

        A time limit outside the recorder ends an episode without a report, as a lost life does.
        """
        if (recorder := self._recorder) is None:
            reset()
            return None
        score, began = self.so_far(), recorder.episode_start_time
        reset()
        return None if recorder.episode_start_time == began else score
