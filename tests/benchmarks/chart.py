"""One panel for each comparison that a benchmark has kept: a bar to the median, and a line for the spread."""

import json
import statistics

from matplotlib.figure import Figure

from tests.benchmarks.rig import RESULTS

COLUMNS = 2


def draw():
    """Returns the picture's path, or None if there is nothing to compare."""
    files = sorted(RESULTS.glob("*.json"), key=lambda file: file.stat().st_mtime_ns)
    if not files:
        return None
    rows = -(-len(files) // COLUMNS)
    figure = Figure(figsize=(10, 1.7 * rows), layout="constrained")
    for place, file in enumerate(files, 1):
        _panel(figure.add_subplot(rows, COLUMNS, place), file.stem, json.loads(file.read_text()))
    figure.savefig(RESULTS / "chart.png", dpi=110)
    return RESULTS / "chart.png"


def _panel(axes, title, rounds):
    for place, (side, values) in enumerate(rounds.items()):
        middle = statistics.median(values)
        axes.barh(place, middle, color="#2563eb" if side.startswith("Bide") else "#9ca3af")
        axes.plot([min(values), max(values)], [place, place], color="black", linewidth=1)
        label = f"{middle:,.0f}" if abs(middle) >= 100 or middle == int(middle) else f"{middle:.1f}"
        axes.annotate(label, (max(0, *values), place), (4, 0), textcoords="offset points", va="center")
    axes.set_yticks(range(len(rounds)), list(rounds))
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.margins(x=0.15)
    axes.invert_yaxis()
    axes.set_xticks([])
    axes.spines[["top", "right", "bottom"]].set_visible(False)
