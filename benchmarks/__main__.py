"""Every stage beside its peer, one after another: `python -m benchmarks [STAGE...]`."""

import argparse
import subprocess
import sys
from importlib.util import find_spec

STAGES = {
    "scale": ("psutil", "implicit"),
    "continued": (),
    "shortcuts": (),
    "top_k": ("implicit",),
    "serving": (),
    "idle": (),
    "ingest": (),
    "segment": ("faiss",),
    "detect": ("pyod",),
    "policy": ("stable_baselines3",),
}
"""The modules of this package, and the optional ones that each needs."""


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("stages", nargs="*", metavar="STAGE", help=f"any of {', '.join(STAGES)}; all by default")
    stages = parser.parse_args().stages or list(STAGES)
    if unknown := [stage for stage in stages if stage not in STAGES]:
        parser.error(f"there is no stage '{unknown[0]}'; choose from {', '.join(STAGES)}")
    if missing := [peer for stage in stages for peer in STAGES[stage] if not find_spec(peer)]:
        parser.error(f"{', '.join(missing)} must be installed: pip install -e '.[peers]'")
    failed = False
    for stage in stages:
        print(f"\n## {stage}\n", flush=True)
        failed |= subprocess.run([sys.executable, "-m", f"benchmarks.{stage}"], check=False).returncode != 0
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
