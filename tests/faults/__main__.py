"""Runs the scenarios, audits the topics, and exits with 1 if a guarantee broke or work took too long to resume."""

import argparse
import io
import shutil
import sys
from contextlib import chdir, redirect_stdout
from pathlib import Path
from tempfile import mkdtemp

import numpy as np

from .audit import audit
from .rig import Rig
from .scenarios import ON_ONE_BROKER, SCENARIOS, broker_loss, kill

RESUME_SECONDS = 20


def run(scenarios, rng, nodes):
    """Whether all went well. If not, the folder with the logs is kept."""
    folder, times = Path(mkdtemp(prefix="framewatch-faults-")), {}
    with chdir(folder), redirect_stdout(io.StringIO()), Rig(folder, nodes) as rig:
        for scenario in scenarios:
            scenario(rig, rng)
            times.setdefault(scenario.__name__, []).append(seconds := rig.seconds_to_catch_up())
            print(f"{scenario.__name__}: caught up in {seconds:.1f} s", file=sys.stderr)
        rig.finish()
        problems = audit(rig)
    for name, seconds in times.items():
        print(f"| {name} | {len(seconds)} | {np.median(seconds):.1f} | {max(seconds):.1f} |")
        problems += [f"{name} took {max(seconds):.1f} s"] * (max(seconds) > RESUME_SECONDS)
    print(
        f"{len(rig.sent)} frames, {len(rig.batches)} batches, {rig.exits} restarts:", "; ".join(problems) or "all held"
    )
    if problems:
        print(f"logs are in {folder}")
    else:
        shutil.rmtree(folder)
    return not problems


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("scenarios", nargs="*", metavar="SCENARIO", help=f"of {', '.join(SCENARIOS)}; default: all")
parser.add_argument("--kills", type=int, default=100, help="with all scenarios; each round kills three workers")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
generator = np.random.default_rng(options.seed)
everything = [*generator.permutation([*ON_ONE_BROKER * 2, *[kill] * (-(-options.kills // 3) - 2)]), *[broker_loss] * 3]
chosen = [SCENARIOS[name] for name in options.scenarios] or everything
by_nodes = {nodes: [each for each in chosen if (each is broker_loss) == (nodes == 3)] for nodes in (1, 3)}
print("| Scenario | Runs | Median seconds to catch up | Most |\n|---|---|---|---|")
sys.exit(sum(not run(scenarios, generator, nodes) for nodes, scenarios in by_nodes.items() if scenarios) > 0)
