"""A scan's report as one web page, with no script and no other file."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mpdata.errors import Problem
from mpdata.formats.drawing import counted, duration, escape, fragment, sheet
from mpdata.report.scan.summary import Summary

BINS = 24
BARS = 7
OPEN_ROWS = 12
POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
PAGE_STYLE = ":root{color-scheme:light dark}body{max-width:1120px;margin:32px auto;padding:0 20px}"
STYLE = """
.mpdata h1{font-size:22px;margin:0;overflow-wrap:anywhere}
.mpdata h2{font-size:17px;margin:30px 0 10px;padding-bottom:5px;border-bottom:1px solid #8884}
.mpdata h3{font-size:13px;margin:0 0 8px}
.mpdata .verdict{margin:14px 0 8px;padding:11px 14px;border-radius:6px;font-size:15px;
 font-weight:600;background:#2e9e5b22;border-left:4px solid #2e9e5b}
.mpdata .verdict.failed{background:#d9453a1c;border-color:#d9453a}
.mpdata .verdict.doubtful{background:#e0a10022;border-color:#e0a100}
.mpdata .problems{border-collapse:collapse;width:100%;table-layout:fixed;font-size:13px}
.mpdata .problems td{padding:5px 12px 5px 0;border-bottom:1px solid #8882;vertical-align:top;
 text-align:left;overflow-wrap:anywhere}
.mpdata .problems td:first-child{width:38%;font-family:ui-monospace,monospace;font-size:12px}
.mpdata .error td:first-child{color:#d9453a}
.mpdata summary{cursor:pointer;padding:6px 0}
.mpdata .facts{display:flex;flex-wrap:wrap;gap:8px 32px;margin:0 0 14px}
.mpdata .facts span{display:block;font-size:12px}
.mpdata .charts{display:grid;gap:12px;margin-bottom:18px;
 grid-template-columns:repeat(auto-fit,minmax(250px,1fr))}
.mpdata .chart{border:1px solid #8883;border-radius:6px;padding:10px 12px;font-size:12px}
.mpdata .chart h3 span{float:right;font-weight:400;font-size:12px}
.mpdata .bins{display:flex;align-items:flex-end;gap:2px;height:110px;border-bottom:1px solid #888}
.mpdata .bins i{flex:1;background:#3b7ddd;border-radius:2px 2px 0 0}
.mpdata .axis{display:flex;justify-content:space-between;margin-top:3px}
.mpdata .bars{display:grid;grid-template-columns:fit-content(45%) 1fr auto;gap:2px 8px;
 align-items:center}
.mpdata .bars span{overflow:hidden;text-overflow:ellipsis;white-space:nowrap;text-align:right}
.mpdata .bars i{height:10px;min-width:2px;background:#3b7ddd;border-radius:2px}
"""


def page(report: Summary) -> str:
    return (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{POLICY}">'
        '<meta name="viewport" content="width=device-width,initial-scale=1">'
        f"<title>mpdata scan: {escape(report.source)}</title><style>{PAGE_STYLE}</style></head>"
        f"<body>{body(report)}</body></html>\n"
    )


def body(report: Summary) -> str:
    state = " failed" if not report.ok else " doubtful" if report.needs else ""
    parts = [
        f'<div class="soft">mpdata scan</div><h1>{escape(report.source)}</h1>',
        f'<div class="verdict{state}">{escape(report._verdict())}</div>',
        f'<div class="soft">{escape(report._passed_over())}</div>' if report.passed_over else "",
        _problems(report, "error", report.errors),
        _problems(report, "warning", report.warnings),
    ]
    summary = report.to_dict()
    for title, facts in report._facts().items():
        cells = (f'<div><span class="soft">{k}</span>{escape(v)}</div>' for k, v in facts.items())
        parts.append(f'<h2>{title}</h2><div class="facts">{"".join(cells)}</div>')
        if title == "Audio":
            parts.append(_audio(report, summary["audio"]))
        elif title == "Images":
            parts.append(_images(report, summary["images"]))
    return fragment("".join(parts), STYLE)


def _problems(report: Summary, noun: str, problems: Sequence[Problem]) -> str:
    def table(some: Sequence[Problem]) -> str:
        rows = (
            f"<tr><td>{escape(report._where(one))}</td><td>{escape(one.cause)}</td></tr>"
            for one in some
        )
        return f'<table class="problems {noun}">{"".join(rows)}</table>'

    if not problems:
        return ""
    html = f"<h2>{counted(len(problems), noun)}</h2>{table(problems[:OPEN_ROWS])}"
    if rest := problems[OPEN_ROWS:]:
        html += f"<details><summary>{len(rest):,} more</summary>{table(rest)}</details>"
    return html


def _audio(report: Summary, audio: dict[str, Any]) -> str:
    charts = [
        _histogram("Duration", report._seconds(), duration),
        _histogram("Samples in an array", [c.samples for c in report._clips if not c.rate]),
        _bars("Sample rate", {f"{rate} Hz": count for rate, count in audio["rates"].items()}),
        _bars("Channels", audio["channels"]),
        _bars("Clips by speaker", audio["speakers"]),
    ]
    return _section(charts, report._waveforms, audio["count"], "clip")


def _images(report: Summary, images: dict[str, Any]) -> str:
    charts = [
        _bars("Size", images["sizes"]),
        _histogram("Ids by number of images", list(images["ids"].values())),
        _bars("Images by camera", images["cameras"]),
    ]
    if len(images["sizes"]) > BARS:
        charts[:1] = [
            _histogram("Width", [picture.width for picture in report._pictures]),
            _histogram("Height", [picture.height for picture in report._pictures]),
        ]
    return _section(charts, report._thumbnails, images["count"], "image")


def _section(charts: list[str], figures: list[str], count: int, noun: str) -> str:
    html = f'<div class="charts">{"".join(charts)}</div>'
    if figures:
        html += f"<h3>{len(figures)} of {counted(count, noun)}</h3>"
    return html + sheet(figures, wide=noun == "clip")


def _chart(title: str, note: str, drawing: str) -> str:
    return f'<div class="chart"><h3>{title}<span class="soft">{note}</span></h3>{drawing}</div>'


def _histogram(
    title: str, values: Sequence[float], show: Callable[[float], str] = "{:,.0f}".format
) -> str:
    if not values:
        return ""
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= BARS and len(set(map(show, distinct))) == len(distinct):
        return _bars(title, dict(zip(map(show, distinct), counts.tolist(), strict=True)))
    low, high = distinct[0], distinct[-1]
    # On a linear axis, a few very long files would squeeze all others into one bin.
    logarithmic = low > 0 and high > 20 * np.median(values)
    if logarithmic:
        edges = np.geomspace(low, high, BINS + 1)
    elif distinct.dtype.kind == "i":  # bins of unequal numbers of ints would make a comb
        step = -((low - high - 1) // BINS)
        edges = np.arange(low, high + step + 1, step)
    else:
        edges = np.linspace(low, high, BINS + 1)
    counts = np.histogram(values, edges)[0]
    bins = "".join(
        f'<i style="height:{max(2, 100 * count / counts.max()) if count else 0:.0f}%" '
        f'title="from {show(edge)}: {count:,}"></i>'
        for edge, count in zip(edges, counts, strict=False)
    )
    middle = (low * float(high)) ** 0.5 if logarithmic else (low + high) / 2
    axis = "".join(f"<span>{show(value)}</span>" for value in (low, middle, high))
    note = f"{'log axis, ' if logarithmic else ''}tallest {counts.max():,}"
    return _chart(title, note, f'<div class="bins">{bins}</div><div class="axis soft">{axis}</div>')


def _bars(title: str, counts: dict[str, int]) -> str:
    if not counts:
        return ""
    rows = "".join(
        f'<span>{escape(name)}</span><i style="width:{100 * count / max(counts.values()):.0f}%">'
        f'</i><span class="soft">{count:,}</span>'
        for name, count in list(counts.items())[:BARS]
    )
    note = f"top {BARS} of {len(counts):,}" if len(counts) > BARS else ""
    return _chart(title, note, f'<div class="bars">{rows}</div>')
