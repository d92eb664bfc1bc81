"""The `policy` section."""

from pathlib import Path
from typing import Any, Literal

from pydantic import Field, JsonValue

from nightmill.lib.core.imports import code_digest, sources
from nightmill.lib.core.settings import Section


class PolicySettings(Section):
    env: str = "LunarLander-v3"
    """A Gymnasium environment with discrete actions: a registered id, `MarsRover-v0`, or `module:factory` for a
    function or class in a Python file beside the config."""
    env_args: dict[str, JsonValue] = Field(default_factory=dict)
    """Arguments for the environment. The rover takes `states`, `left_reward`, `right_reward`, `step_reward`, `misstep`
    and `start`."""
    gamma: float | None = Field(default=None, ge=0, le=1)
    """The discount per step. By default 0.995 for `tuned`, 0.985 for `textbook`, and 0.5 for the rover."""
    preset: Literal["tuned", "textbook"] = "tuned"
    """The variant of DQN."""
    lookahead: int | None = Field(default=None, ge=1, le=100)
    """The most rewards that a target sums. By default 8 for `tuned` and 1 for `textbook`. Try 1 for noisy rewards."""
    steps: int | None = Field(default=None, ge=1000)
    """The most simulator steps to train on. By default 260,000, and 40,000 for the rover."""
    seeds: int = Field(default=1, ge=1, le=1000)
    """Train this many times from different seeds, and keep the best. With `dask` they train on the workers at once."""
    max_episode_steps: int | None = Field(default=None, ge=1)
    """Cut episodes off after this many steps. By default the environment's own time limit applies."""
    episodes: int = Field(default=100, ge=2, le=100_000)
    """How many unseen episodes the policy is reported on, and compared on with the one in service."""
    compare_textbook: bool = True
    """Also train the textbook DQN for up to 40,000 steps, to show its learning curve beside the tuned one."""

    def simulator_files(self, folder: Path) -> dict[str, bytes]:
        """The file of a `module:factory` and those of its imports from `folder`, by their paths in it."""
        files = sorted(sources(self.env.partition(":")[0], lambda _: folder).values()) if ":" in self.env else []
        return {file.relative_to(folder).as_posix(): file.read_bytes() for file in files}

    def params(self, folder: Path) -> dict[str, Any]:
        files = self.simulator_files(folder)
        return self.model_dump(mode="json") | ({"env_code": code_digest(files)} if files else {})
