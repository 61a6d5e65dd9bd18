"""Draw docs/images/race.png: a simulated road network, its certified route, and where the samples went."""

import argparse
import io
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from PIL import Image
from scipy.spatial import Delaunay

import cpe_opt as cpe

COLUMNS, ROWS, SIGMA = 9, 5, 3.0


def roads(rng):
    """Junctions on a shaken grid, and each eastward road's true mean time in minutes."""
    grid = np.array([(x, y + x % 2 / 2) for x in range(COLUMNS) for y in range(ROWS - x % 2)], dtype=float)
    middle = (ROWS - 1) / 2
    points = np.vstack([(-1, middle), grid + rng.uniform(-0.17, 0.17, grid.shape), (COLUMNS, middle)])
    names = ["start", *range(len(grid)), "end"]
    sides = {(a, b) for corners in Delaunay(points).simplices.tolist() for a in corners for b in corners}
    minutes = {}
    for a, b in sorted(sides):
        east, north = points[b] - points[a]
        if east > 0.5 and (length := np.hypot(east, north)) < 1.7:
            minutes[names[a], names[b]] = length * rng.uniform(4, 14)
    return dict(zip(names, points, strict=True)), minutes


def draw(result, positions):
    figure = Figure(figsize=(10.4, 3.9), layout=ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.06))
    left, right = figure.subfigures(1, 2, width_ratios=[4, 3], wspace=0.04)
    cpe.report.plot_structure(result, "samples", positions=positions, figure=left)
    cpe.report.plot_progress(result, figure=right)
    left.axes[1].set_xlabel("Samples of each road")
    for text, words in zip(left.legends[0].get_texts(), ["the fastest route", "other roads"], strict=True):
        text.set_text(words)
    heading = {"x": 0.02, "ha": "left", "weight": "bold", "size": 11}
    left.suptitle("Samples go where the plausible routes disagree…", **heading)
    right.suptitle("…until the fastest route is certified", **heading)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path(__file__).parents[1] / "docs/images/race.png")
    parser.add_argument("--seed", type=int, default=0, help="of the network and of the noise")
    options = parser.parse_args()

    positions, minutes = roads(np.random.default_rng(options.seed))
    result = cpe.explore(
        cpe.Path(list(minutes), "start", "end"),
        lambda trial: trial.rng.normal(minutes[trial.arm], SIGMA),
        goal="min",
        noise=cpe.SubGaussian(SIGMA),
        delta=0.05,
        budget=200_000,
        seed=options.seed,
    )
    if not result.certified:
        raise SystemExit(result.verdict)

    pixels = io.BytesIO()
    draw(result, positions).savefig(pixels, format="png", dpi=150)
    options.output.parent.mkdir(parents=True, exist_ok=True)
    # A palette makes the file much smaller.
    Image.open(pixels).convert("RGB").quantize(256, dither=Image.Dither.NONE).save(
        options.output, optimize=True
    )
    print(f"{result.verdict} {result.samples:,} samples of {len(minutes)} roads.")
    print(f"Wrote {options.output}, {options.output.stat().st_size / 1000:.0f} kB.")


if __name__ == "__main__":
    main()
