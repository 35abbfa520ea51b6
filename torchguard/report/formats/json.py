"""Renders a report as JSON."""

import json
from dataclasses import asdict
from typing import Any

from torchguard.model.findings import JSON_VERSION
from torchguard.report.result import Report


def render(report: Report, *, colour: bool) -> str:
    document: dict[str, Any] = {
        "version": JSON_VERSION,
        "findings": [finding.to_json() for finding in report.ordered()],
    }
    if report.run:
        document["run"] = report.run.to_json()
    if report.files is not None:
        document["files"] = report.files
        document["problems"] = [place.to_json() for place in report.problems]
    if report.baseline:
        document["baseline"] = asdict(report.baseline)
    # Escaped to ASCII, it is the same in any terminal's encoding and holds any file name.
    return json.dumps(document, indent=2) + "\n"
