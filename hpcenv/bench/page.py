"""The report: one HTML page that needs no network."""

import html
import itertools
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from plotly import colors, graph_objects, offline

from hpcenv import __version__
from hpcenv.bench.comparison import conditions, grouped, node_shares, slow_nodes, workload
from hpcenv.render.engine import render_html
from hpcenv.spec.bench import BenchResult
from hpcenv.spec.report import Report

_SPEED = "images a second"


@dataclass(frozen=True)
class Section:
    title: str
    charts: Sequence[str]
    otherwise: str


class _Charts:
    def __init__(self, results: Sequence[BenchResult]) -> None:
        self.results = [one for one in results if one.status == "ok"]
        kinds = [runs[-1] for runs in grouped(self.results, conditions).values()]
        self._labels = {conditions(one): _label(one, kinds) for one in kinds}
        palette = itertools.cycle(colors.qualitative.D3)
        self._colours = {
            name: next(palette)
            for name in sorted({*self._labels.values(), *(one.environment for one in kinds)}, key=self._order)
        }

    def _order(self, name: str) -> tuple[bool, str]:
        return name not in self._labels.values(), name

    def _stack(self, result: BenchResult) -> str:
        return self._labels[conditions(result)]

    def _trace(self, name: str, **values: Any) -> dict[str, Any]:
        # Plotly reads tags in its labels.
        return {"name": html.escape(name, quote=False), "marker": {"color": self._colours[name]}, **values}

    def batch_sizes(self) -> Iterator[str]:
        for (model, data), runs in sorted(grouped(self.results, lambda one: workload(one)[:2]).items()):
            if len(sizes := sorted({one.batch_size for one in runs})) > 1:
                traces = []
                for name, own in grouped(runs, self._stack).items():
                    points = sorted(grouped(own, lambda one: one.batch_size).items())
                    x, speeds = [size for size, _ in points], [same for _, same in points]
                    traces.append(
                        self._trace(name, type="scatter", x=x, y=[*map(_speed, speeds)], error_y=_spread(speeds))
                    )
                across = {"title": "batch size", "type": "log", "tickvals": sizes}
                yield _chart(f"{model} on {data}", traces, across, {"title": _SPEED, "rangemode": "tozero"})

    def stacks(self) -> Iterator[str]:
        for (model, data), runs in sorted(grouped(self.results, lambda one: workload(one)[:2]).items()):
            if len(by_stack := grouped(runs, self._stack)) > 1:
                traces = []
                for name, own in by_stack.items():
                    points = grouped(own, lambda one: one.batch_size)
                    speeds = list(points.values())
                    x = [*map(str, points)]
                    traces.append(self._trace(name, type="bar", x=x, y=[*map(_speed, speeds)], error_y=_spread(speeds)))
                order = [*map(str, sorted({one.batch_size for one in runs}))]
                across = {"title": "batch size", "type": "category", "categoryarray": order}
                yield _chart(f"{model} on {data}", traces, across, {"title": _SPEED})

    def trends(self) -> Iterator[str]:
        """By environment, not by stack, since a new build or driver is what a trend is meant to show."""
        for (model, data, size), runs in sorted(grouped(self.results, workload).items()):
            series = grouped(
                runs, lambda one: (one.environment, one.device, one.gpu or one.cpu, one.threads, one.trainers)
            )
            traces = [
                self._trace(
                    self._stack(own[-1]),
                    type="scatter",
                    mode="lines+markers",
                    x=[one.created.astimezone() for one in own],
                    y=[one.images_per_second for one in own],
                    text=[html.escape(f"{one.node}, {one.framework}, driver {one.driver or 'none'}") for one in own],
                )
                for own in series.values()
                if len({one.run for one in own}) > 1
            ]
            if traces:
                yield _chart(f"{model} on {data}, batch {size}", traces, {}, {"title": _SPEED, "rangemode": "tozero"})

    def nodes(self) -> Iterator[str]:
        shares, slow = sorted(node_shares(self.results).items(), key=lambda item: item[1]), slow_nodes(self.results)
        if shares:
            trace = {"type": "bar", "x": [html.escape(node) for node, _ in shares], "y": [share for _, share in shares]}
            trace |= {"marker": {"color": ["#c62828" if node in slow else "#78909c" for node, _ in shares]}}  # type: ignore[dict-item]
            title = "Against the median of nodes with the same hardware, stack and work"
            yield _chart(title, [trace | {"showlegend": False}], {"type": "category"}, {"tickformat": ".0%"})


def _label(result: BenchResult, kinds: Sequence[BenchResult]) -> str:
    """The environment's name, and whatever tells these conditions from its others."""
    others = [one for one in kinds if one.environment == result.environment]
    words = {
        "lock": "lock {}",
        "driver": "driver {}",
        "threads": "threads: {}",
        "trainers": "trainers: {}",
        "at_once": "at once: {}",
    }
    words |= dict.fromkeys(("device", "gpu", "cpu", "data_format", "cluster"), "{}")
    telling = [key for key in words if getattr(result, key) and len({getattr(one, key) for one in others}) > 1]
    return ", ".join([result.environment, *(words[key].format(getattr(result, key)) for key in telling)])


def _speed(runs: Sequence[BenchResult]) -> float:
    return statistics.median(one.images_per_second or 0 for one in runs)


def _spread(points: Sequence[Sequence[BenchResult]]) -> dict[str, Any]:
    sizes = [_speed(runs) * statistics.median(one.spread or 0 for one in runs) for runs in points]
    return {"type": "data", "array": sizes, "thickness": 1}


def _chart(title: str, traces: Sequence[dict[str, Any]], across: dict[str, Any], up: dict[str, Any]) -> str:
    layout = {
        "title": {"text": html.escape(title, quote=False), "font": {"size": 14}},
        "template": "simple_white",
        "height": 380,
        "showlegend": True,
        "legend": {"orientation": "h", "y": -0.25},
        "margin": {"l": 60, "r": 20, "t": 50, "b": 40},
    }
    figure = graph_objects.Figure(traces, layout | {"xaxis": across, "yaxis": up | {"showgrid": True}})
    settings = {"displayModeBar": False, "responsive": True}
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config=settings))


def page(results: Sequence[BenchResult], reports: Sequence[Report], created: datetime) -> str:
    charts = _Charts(results)
    sections = (
        Section("Throughput against batch size", [*charts.batch_sizes()], "bench run NAME --batch-size 32,64,128"),
        Section("Stack against stack", [*charts.stacks()], "bench run FIRST SECOND"),
        Section("Trend over time", [*charts.trends()], "bench run NAME --model MODEL"),
        Section("Node against node", [*charts.nodes()], "bench run NAME --each-node"),
    )
    about = {"created": created, "version": __version__, "slow": slow_nodes(results), "plotly": offline.get_plotlyjs()}
    return render_html("report.html.j2", sections=sections, results=results, reports=reports, **about)
