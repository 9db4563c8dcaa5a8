"""The report as one self-contained HTML page, with no scripts and no external resources."""

from base64 import b64encode
from pathlib import Path

import jinja2

from htp_ros.evaluation.metrics import compute_nan_mean
from htp_ros.evaluation.report import Report
from htp_ros.visualization import charts


def render_page(report: Report) -> str:
    """Return `report` as HTML. Names and ids from the input are escaped."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["data_uri"] = _to_data_uri
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    overall = report.summary.overall
    results = report.results
    first_model = next(iter(overall.models))
    return environment.from_string(template).render(
        report=report,
        overall=overall,
        cases=results.cases,
        ade=compute_nan_mean(results.compute_error(first_model)),
        get_model_colour=charts.get_model_colour,
        has_map=bool(results.maps),
        horizon_chart=charts.plot_error_by_horizon(overall, results.timing.future),
        best_of_k_chart=charts.plot_best_of_k(overall),
        reliability_chart=charts.plot_reliability(overall),
        occlusion_chart=report.occlusion and charts.plot_occlusion(overall, report.occlusion),
        worst_cases=charts.plot_worst_cases(results),
    )


def _to_data_uri(svg: str) -> str:
    return "data:image/svg+xml;base64," + b64encode(svg.encode()).decode()
