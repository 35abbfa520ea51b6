"""Renders a report as one HTML page that needs no other file and no network."""

import base64
import hashlib
import shlex
from collections import Counter
from importlib.resources import files

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from torchguard.model.findings import display_path
from torchguard.model.rules.explanations import explanations
from torchguard.model.rules.registry import RULES
from torchguard.report.counts import counted, ranges
from torchguard.report.formats import wording
from torchguard.report.formats.coverage import coverage
from torchguard.report.formats.html import timeline_charts
from torchguard.report.formats.html.code_spans import code_spans
from torchguard.report.printable import printable
from torchguard.report.result import Report

PAGE = 25
"""How many findings are shown at first."""
LISTED_FILES = 500


def render(report: Report, *, colour: bool) -> str:
    findings, run = report.ordered(), report.run
    paths = sorted(Counter(finding.path for finding in findings).items())
    charts = timeline_charts.charts(run) if run else []
    return web_page(
        "page.html",
        report=report,
        run=run,
        headline=wording.headline(report),
        findings=findings,
        coverage=coverage(report),
        LISTED_FILES=LISTED_FILES,
        rules=sorted(Counter(finding.rule for finding in findings).items()),
        paths=paths,
        path_numbers={path: number for number, (path, _) in enumerate(paths)},
        ranks=sorted({rank for f in findings if f.occurrence for rank in f.occurrence.ranks}),
        charts=charts,
        leaks={subject for chart in charts for subject in chart.leaks},
        kinds={bar.kind for chart in charts for lane in chart.lanes for bar in lane.bars},
    )


def web_page(template: str, **values: object) -> str:
    """A template that extends frame.html, filled in."""
    style, script = _asset("report.css"), _asset("report.js")
    page = (
        _environment()
        .get_template(template)
        .render(
            values,
            style=style,
            script=script,
            policy=(
                f"default-src 'none'; style-src {_digest(style)}; script-src {_digest(script)};"
                " base-uri 'none'; form-action 'none'"
            ),
        )
    )
    # In ASCII, the page survives whichever encoding standard output has.
    return page.encode("ascii", "xmlcharrefreplace").decode("ascii")


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__name__, "templates"),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        clock=wording.clock,
        code_spans=code_spans,
        label=wording.label,
        latest=wording.latest,
        outcomes=wording.outcomes,
        processes=wording.processes,
        command=shlex.join,
        counted=counted,
        elapsed=wording.elapsed,
        ground=wording.ground,
        path=display_path,
        ranges=ranges,
        seeding=wording.seeding,
        environment_lines=wording.environment_lines,
        shared_settings=wording.shared_settings,
        value=wording.value,
    )
    environment.globals.update(PAGE=PAGE, RULES=RULES, explanations=explanations())
    return environment


def _as_text(value: object) -> object:
    """Every value of the page passes here, and is then escaped."""
    return value if isinstance(value, Markup) else printable(str(value))


def _asset(name: str) -> Markup:
    return Markup(files(__name__).joinpath(name).read_text(encoding="ascii"))


def _digest(asset: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(asset.encode()).digest()).decode()}'"
