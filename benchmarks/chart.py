"""Two pictures of a folder of results. Results from several machines may share the folder."""

import json
from pathlib import Path

import matplotlib.pyplot as plt

OURS, PEER, FLOOR = "#1b6ca8", "#b4b4b4", "#c0392b"
SERVERS = {"triton": "Triton", "kserve": "KServe", "mlserver": "MLServer"}


def _short(workload: str) -> str:
    return workload.replace(" float32", "").replace(" torchvision 2", "").replace(" 256x800x1344", "")


def _panel(axes: plt.Axes, title: str, rows: list[tuple[str, float, str, float, float | None]]) -> None:
    """Each row is a label, our time, the best peer and its time, and the floor. Bars are shares of the peer's."""
    for position, (_, ours, peer, theirs, floor) in enumerate(rows):
        axes.barh(position - 0.2, ours / theirs, 0.4, color=OURS)
        axes.barh(position + 0.2, 1, 0.4, color=PEER)
        axes.text(ours / theirs + 0.01, position - 0.2, f"clserve {ours:.3g}", va="center", size=8, color=OURS)
        axes.text(1.01, position + 0.2, f"{peer} {theirs:.3g}", va="center", size=8)
        if floor:
            axes.vlines(floor / theirs, position - 0.4, position, FLOOR)
    axes.set_yticks(range(len(rows)), [row[0] for row in rows], size=8)
    axes.set(xlim=(0, 0.45 + max(1, *(row[1] / row[3] for row in rows))), xticks=[], ylim=(len(rows) - 0.4, -0.6))
    axes.set_title(title, loc="left", size=10)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _kernel_rows(results: dict) -> list[tuple]:
    rows = []
    for row in results["rows"]:
        # torchvision's whole set of kernels does the job; roi_align alone is given its boxes sorted into levels.
        peers = ["torchvision"] if "torchvision" in row["peers"] else row["peers"]
        ms, best = row["ms"], min(peers, key=row["ms"].get)
        rows.append((_short(row["workload"]), ms[row["chosen"]], best, ms[best], ms.get("floor")))
    return rows


def _transport_rows(results: dict) -> list[tuple]:
    rows = []
    for row in results["round_trips"]:
        ms = row["ms"]
        best = min(ms.keys() & SERVERS.keys() or {"echo"}, key=ms.get)
        ours = ms["clserve ::-1" if best == "echo" else "clserve"]
        rows.append((row["payload"], ours, SERVERS.get(best, best), ms[best], None))
    return rows


def _ratio_panel(axes: plt.Axes, title: str, rows: list[tuple[str, float]]) -> None:
    labels, ratios = zip(*rows, strict=True)
    bars = axes.barh(
        range(len(rows)), [each - 1 for each in ratios], 0.7, 1, color=[OURS if each >= 1 else FLOOR for each in ratios]
    )
    axes.bar_label(bars, [f"{each:.2f}" for each in ratios], padding=2, size=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_yticks(range(len(rows)), labels, size=8)
    axes.set(xscale="log", xlim=(0.3, 30), ylim=(len(rows) - 0.4, -0.6), xticks=[])
    axes.minorticks_off()
    axes.set_title(title, loc="right", size=10)
    axes.spines[:].set_visible(False)


def _ratio_rows(results: list[dict], parts: tuple[str, ...]) -> list[tuple[str, float]]:
    return [
        (row["work"] if row["part"] == "zoo" else f"{row['work']}: {peer}", ratio)
        for each in results
        for row in each["rows"]
        for peer, ratio in row.get("ratios", {}).items()
        if row["part"] in parts and peer != "general kernels"
    ]


def draw_networks(folder: Path) -> None:
    kinds = {
        kind: [
            json.loads(path.read_text()) for name in ("jobs", "networks") for path in folder.glob(f"{name}-{kind}.json")
        ]
        for kind in ("gpu", "cpu")
    }
    if not (kinds := {kind: results for kind, results in kinds.items() if results}):
        return
    figure, grid = plt.subplots(3, len(kinds), figsize=(6.5 * len(kinds), 16), layout="constrained", squeeze=False)
    figure.suptitle("How many times as fast clserve is")
    for (above, middle, below), (kind, results) in zip(grid.T, kinds.items(), strict=True):
        for axes, title, parts in (
            (above, results[0]["device"], ("ultralytics", "headline", "ncnn")),
            (middle, "Larger networks" + ", float16" * (kind == "gpu"), ("larger",)),
            (below, "Beside PyTorch in a CUDA graph, float16" if kind == "gpu" else "Beside ONNX Runtime", ("zoo",)),
        ):
            if rows := _ratio_rows(results, parts):
                _ratio_panel(axes, title, rows)
    figure.savefig(folder / "networks.png", dpi=80)


def draw_kernels(folder: Path) -> None:
    panels = []
    for path in sorted(folder.glob("kernels-*.json"), reverse=True):
        results = json.loads(path.read_text())
        panels.append((f"Kernels in ms, with the memory floor in red\n{results['device']}", _kernel_rows(results)))
    for path in sorted(folder.glob("transport-*.json")):
        title = f"Round trips on loopback in ms, {path.stem.partition('-')[2].upper()}"
        panels.append((title, _transport_rows(json.loads(path.read_text()))))
    if not panels:
        return
    heights = [len(rows) + 1 for _, rows in panels]
    figure, grid = plt.subplots(
        len(panels), figsize=(9, 0.38 * sum(heights)), height_ratios=heights, layout="constrained", squeeze=False
    )
    for axes, panel in zip(grid[:, 0], panels, strict=True):
        _panel(axes, *panel)
    figure.savefig(folder / "performance.png", dpi=100)
