"""Draw benchmark results on one HTML page that needs no network."""

import html
import itertools
import statistics
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from plotly import colors, graph_objects, offline

from hpcenv import __version__
from hpcenv.bench import comparison
from hpcenv.bench.comparison import Results, conditions, group_by, median_speed
from hpcenv.render.engine import render_html
from hpcenv.spec.bench import BenchResult
from hpcenv.spec.report import Report

_SPEED_AXIS = {"title": "images per second", "rangemode": "tozero"}
_LABELS = {"lock": "lock {}", "driver": "driver {}", "threads": "threads: {}", "trainers": "trainers: {}"}
_LABELS |= {"at_once": "at once: {}"} | dict.fromkeys(("device", "gpu", "cpu", "data_format", "cluster"), "{}")


class _Charts:
    """A stack is the results that share their conditions. It has the same label and colour in every chart."""

    def __init__(self, results: Results) -> None:
        self.results = comparison.measured(results)
        self.labels: dict[object, str] = {}
        for runs in group_by(self.results, "environment").values():
            stacks = {conditions(result): result for result in runs}
            self.labels |= {key: _label(result, list(stacks.values())) for key, result in stacks.items()}
        self.colours = dict(zip(sorted(set(self.labels.values())), itertools.cycle(colors.qualitative.D3)))

    def _trace(self, example: BenchResult, **values: Any) -> dict[str, Any]:
        label = self.labels[conditions(example)]
        # Plotly reads HTML tags in its labels.
        return {"name": html.escape(label, quote=False), "marker": {"color": self.colours[label]}, **values}

    def _speed_by_batch_size(self, results: Results, type: str) -> list[dict[str, Any]]:
        traces = []
        for stack in group_by(results, *comparison.CONDITIONS).values():
            by_size = dict(sorted(group_by(stack, "batch_size").items()))
            speeds, errors = [], []
            for runs in by_size.values():
                speeds.append(median_speed(runs))
                errors.append(median_speed(runs) * statistics.median(run.spread or 0 for run in runs))
            error_bars = {"type": "data", "array": errors, "thickness": 1}
            traces.append(self._trace(stack[0], type=type, x=list(by_size), y=speeds, error_y=error_bars))
        return traces

    def batch_sizes(self) -> Iterator[str]:
        for (model, data), runs in sorted(group_by(self.results, "model", "data_label").items()):
            sizes = sorted({run.batch_size for run in runs})
            if len(sizes) > 1:
                x_axis = {"title": "batch size", "type": "log", "tickvals": sizes}
                yield _chart(f"{model} on {data}", self._speed_by_batch_size(runs, "scatter"), x_axis, _SPEED_AXIS)

    def stacks(self) -> Iterator[str]:
        for (model, data), runs in sorted(group_by(self.results, "model", "data_label").items()):
            traces = self._speed_by_batch_size(runs, "bar")
            if len(traces) > 1:
                sizes = sorted({run.batch_size for run in runs})
                x_axis = {"title": "batch size", "type": "category", "categoryarray": sizes}
                yield _chart(f"{model} on {data}", traces, x_axis, _SPEED_AXIS)

    def trends(self) -> Iterator[str]:
        """Draw a line for each environment, not each stack, so that it shows the effect of a new build or driver."""
        for (model, data, size), runs in sorted(group_by(self.results, *comparison.WORKLOAD).items()):
            series: dict[object, list[BenchResult]] = {}
            for run in runs:
                key = (run.environment, run.device, run.gpu or run.cpu, run.threads, run.trainers)
                series.setdefault(key, []).append(run)
            traces = [self._trend(line) for line in series.values() if len(group_by(line, "run")) > 1]
            if traces:
                yield _chart(f"{model} on {data}, batch {size}", traces, {}, _SPEED_AXIS)

    def _trend(self, runs: Results) -> dict[str, Any]:
        times = [run.created.astimezone() for run in runs]
        speeds = [run.images_per_second for run in runs]
        notes = [html.escape(f"{run.node}, {run.framework}, driver {run.driver or 'none'}") for run in runs]
        return self._trace(runs[-1], type="scatter", mode="lines+markers", x=times, y=speeds, text=notes)

    def nodes(self) -> Iterator[str]:
        shares = dict(sorted(comparison.node_shares(self.results).items(), key=lambda item: item[1]))
        slow = comparison.slow_nodes(self.results)
        if shares:
            marker = {"color": ["#c62828" if node in slow else "#78909c" for node in shares]}
            names = list(map(html.escape, shares))
            trace = {"type": "bar", "x": names, "y": list(shares.values()), "marker": marker, "showlegend": False}
            title = "Compared with the median of nodes with the same hardware, software and work"
            yield _chart(title, [trace], {"type": "category"}, {"tickformat": ".0%"})


def _label(result: BenchResult, stacks: Results) -> str:
    """Name a stack by its environment, and by the conditions in which that environment's `stacks` differ."""
    parts = [result.environment]
    for field, template in _LABELS.items():
        if getattr(result, field) and len(group_by(stacks, field)) > 1:
            parts.append(template.format(getattr(result, field)))
    return ", ".join(parts)


def _chart(title: str, traces: Sequence[dict[str, Any]], x_axis: dict[str, Any], y_axis: dict[str, Any]) -> str:
    layout = {
        "title": {"text": html.escape(title, quote=False), "font": {"size": 14}},
        "template": "simple_white",
        "height": 380,
        "showlegend": True,
        "legend": {"orientation": "h", "y": -0.25},
        "margin": {"l": 60, "r": 20, "t": 50, "b": 40},
    }
    figure = graph_objects.Figure(traces, layout | {"xaxis": x_axis, "yaxis": y_axis | {"showgrid": True}})
    settings = {"displayModeBar": False, "responsive": True}
    return str(figure.to_html(full_html=False, include_plotlyjs=False, config=settings))


def render_page(results: Results, reports: Sequence[Report], created: datetime) -> str:
    charts = _Charts(results)
    rows = (
        ("Throughput against batch size", charts.batch_sizes(), "bench run NAME --batch-size 32,64,128"),
        ("Stack against stack", charts.stacks(), "bench run FIRST SECOND"),
        ("Trend over time", charts.trends(), "bench run NAME --model MODEL"),
        ("Node against node", charts.nodes(), "bench run NAME --each-node"),
    )
    sections = [{"title": title, "charts": list(drawn), "otherwise": command} for title, drawn, command in rows]
    values = {"created": created, "version": __version__, "slow": comparison.slow_nodes(results)}
    values["plotly"] = offline.get_plotlyjs()
    return render_html("report.html.j2", sections=sections, results=results, reports=reports, **values)
