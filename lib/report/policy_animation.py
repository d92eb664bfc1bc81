"""One episode of a policy as a GIF, drawn by the simulator without a screen."""

import math
import os
from contextlib import closing
from pathlib import Path

import numpy as np
from PIL import Image

from nightmill.lib.policy.environment import Environment, Simulator
from nightmill.lib.policy.network import QNetwork

MOST_FRAMES, LARGEST = 120, (600, 600)
HEADLESS = {
    "SDL_VIDEODRIVER": "dummy",
    "SDL_AUDIODRIVER": "dummy",
    "SDL_NO_SIGNAL_HANDLERS": "1",
    "PYGAME_HIDE_SUPPORT_PROMPT": "1",
}


def animate(environment: Environment, network: QNetwork, seed: int, steps: int, file: Path) -> None:
    """Play the episode of `seed`, which lasts `steps`. Raises whatever a simulator that cannot render raises."""
    for name, value in HEADLESS.items():
        os.environ.setdefault(name, value)
    stride = math.ceil(steps / MOST_FRAMES)
    with closing(environment.make(environment.limit, render_mode="rgb_array")) as env:
        simulator = Simulator(env, environment.name)
        state = simulator.reset(seed)
        frames = [_picture(env.render())]
        for step in range(1, steps + 1):
            state, _, ended, cut_off = simulator.step(int(network.act(state[None])[0]))
            if step % stride == 0 or ended or cut_off:
                frames.append(_picture(env.render()))
            if ended or cut_off:
                break
        # Browsers slow down frames that are shorter than 20 ms.
        milliseconds = min(max(20, 1000 * stride // (env.metadata.get("render_fps") or 10)), 500)
    durations = [milliseconds] * (len(frames) - 1) + [1500]
    frames[0].save(file, save_all=True, append_images=frames[1:], duration=durations, loop=0)


def _picture(pixels: object) -> Image.Image:
    if not isinstance(pixels, np.ndarray):
        raise TypeError(f"render() gave {type(pixels).__name__}, not an array of pixels")
    picture = Image.fromarray(pixels.astype(np.uint8)).convert("RGB")
    picture.thumbnail(LARGEST)
    return picture.quantize(64, Image.Quantize.FASTOCTREE)
