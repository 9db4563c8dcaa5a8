"""The paper's tables in Markdown, with the published values in brackets, and its conclusions."""

from collections.abc import Iterable, Iterator
from itertools import product
from typing import Any

import numpy as np

from htp_ros.core.arrays import Bools, Floats
from htp_ros.core.io.markdown import escape_markdown, format_table
from htp_ros.data.progress import show_progress
from htp_ros.training.config import VARIANTS
from htp_ros.training.paper import published
from htp_ros.training.paper.published import CLEAN_CONDITION, CONDITIONS, MASKS, ZEROED_CONDITION
from htp_ros.training.paper.scores import ForecastScores
from htp_ros.training.paper.study import DEFAULT_MASK, DEFAULT_MASK_RATIO, Study


def format_report(study: Study) -> str:
    """Return the tables of `study`. This trains and scores whatever is still missing."""
    config = study.config
    blocks = [
        "# The paper's experiments",
        f"Data: {escape_markdown(study.data.name)}. Stage 1 trained for "
        f"{config.pretrain.epochs:g} epochs and stage 2 for {config.train.epochs:g}, on "
        f"{study.device.type}. Figures in brackets are the published ones, on JTA. Errors are in "
        "metres.",
        *_format_encoder_tables(study),
    ]
    for kind in study.data.test:
        blocks += _format_predictor_table(study, kind)
    blocks += _format_cost_table(study)
    blocks += _format_conclusions(study)
    return "\n\n".join(blocks) + "\n"


def compute_mpjpe_by_test_ratio(study: Study, **ablation: Any) -> Floats:
    """Return the MPJPE of the encoder with `ablation` at each of `published.TEST_RATIOS`."""
    ratios = published.TEST_RATIOS
    return np.array([study.score_encoder("random", ratio, **ablation).mpjpe for ratio in ratios])


def _format_cell(measured: Any, published_values: Any) -> str:
    """Format one or several numbers as "a / b (published a / published b)"."""
    measured_text, published_text = (
        " / ".join(f"{value:.3f}" for value in np.ravel(values))
        for values in (measured, published_values)
    )
    return f"{measured_text} ({published_text})" if published_text else measured_text


def _score_masks(study: Study) -> Floats:
    """Return (3, 3, 2): the MPJPE and cosine similarity by training mask and test mask."""
    table = np.empty((len(MASKS), len(MASKS), 2))
    for (row, training_mask), (column, test_mask) in product(enumerate(MASKS), repeat=2):
        scores = study.score_encoder(test_mask, DEFAULT_MASK_RATIO, mask=training_mask)
        table[row, column] = (scores.mpjpe, scores.cosine_similarity)
    return table


def _score_sweep(study: Study, setting: str, values: Iterable[Any]) -> dict[Any, float]:
    """Return the MPJPE, averaged over the test ratios, for each of the `values` of `setting`."""
    return {
        value: float(compute_mpjpe_by_test_ratio(study, **{setting: value}).mean())
        for value in values
    }


def _score_seeds(study: Study, kind: str, condition: str, variant: str) -> list[ForecastScores]:
    seed_indices = range(study.seed_count)
    return [study.score_predictor(kind, condition, variant, index) for index in seed_indices]


def _format_encoder_tables(study: Study) -> Iterator[str]:
    """Yield the Markdown blocks of Tables 1, 2, 5 and 6."""
    yield "## Table 1: MPJPE / cosine, by training mask and test mask"
    rows = [
        [mask, *map(_format_cell, scores, published.SCORES_BY_MASK[mask])]
        for mask, scores in zip(MASKS, _score_masks(study), strict=True)
    ]
    yield format_table(["Trained on", *MASKS], rows)

    sweeps: list[tuple[int, str, str, dict[Any, float]]] = [
        (2, "mask_ratio", "training ratio", published.MPJPE_BY_RATIO),
        (5, "encoder_layers", "depth", published.MPJPE_BY_DEPTH),
    ]
    for table_number, setting, label, published_mpjpe in sweeps:
        yield f"## Table {table_number}: MPJPE by {label}, averaged over test ratios of 0.1 to 0.9"
        mpjpe = _score_sweep(study, setting, published_mpjpe)
        cells = list(map(_format_cell, mpjpe.values(), published_mpjpe.values()))
        yield format_table(list(map(str, mpjpe)), [cells])

    yield "## Table 6: which joints the loss counts"
    rows = []
    for hidden_only, published_scores in published.SCORES_BY_LOSS.items():
        scores = study.score_encoder(DEFAULT_MASK, DEFAULT_MASK_RATIO, hidden_only=hidden_only)
        label = "masked only" if hidden_only else "all"
        rows.append([label, *map(_format_cell, scores, published_scores)])
    yield format_table(["Loss on", "MPJPE, masked", "Visible", "All", "Cosine"], rows)


def _format_predictor_table(study: Study, kind: str) -> Iterator[str]:
    """Yield the Markdown blocks of Tables 3, 4 and 7 to 10, for the test data of `kind`."""
    # With the conditions outermost, the windows of each are built only once.
    cases = list(product(CONDITIONS, VARIANTS))
    scores = {
        (condition, variant): _score_seeds(study, kind, condition, variant)
        for condition, variant in show_progress(cases, f"scoring on {kind}", "cases")
    }

    def format_row(variant: str) -> list[str]:
        published_errors = dict(zip(CONDITIONS, published.ERRORS_BY_VARIANT[variant], strict=False))
        cells = [variant]
        for condition in CONDITIONS:
            errors = [(score.ade, score.fde) for score in scores[condition, variant]]
            cells.append(_format_cell(np.mean(errors, axis=0), published_errors.get(condition, ())))
        ade_range = np.ptp([score.ade for score in scores[CLEAN_CONDITION, variant]])
        return [*cells, f"{ade_range:.3f}" if study.seed_count > 1 else "-"]

    yield f"## Tables 3, 4 and 7 to 10: {kind}"
    yield (
        f"ADE / FDE on {study.count_test_windows(kind):,} windows, by the fraction of joints "
        "masked at random, and with the skeletons' features zeroed. "
        f"Seeds averaged: {study.seed_count}."
    )
    header = ["Variant", *CONDITIONS, "Range of ADE over seeds, at 0"]
    yield format_table(header, map(format_row, VARIANTS))


def _format_cost_table(study: Study) -> Iterator[str]:
    """Yield the Markdown blocks of Table 11."""
    first_kind = next(iter(study.data.test))

    def format_row(variant: str) -> list[str]:
        parameters = study.load_predictor(variant, 0).parameters()
        count_text = f"{sum(parameter.numel() for parameter in parameters):,}"
        scores = _score_seeds(study, first_kind, "0.4", variant)
        milliseconds = min(score.milliseconds_per_person for score in scores)
        published_count, published_milliseconds = published.COSTS_BY_VARIANT.get(variant, (0, ()))
        if published_count:
            count_text += f" ({published_count:,})"
        return [variant, count_text, _format_cell(milliseconds, published_milliseconds)]

    yield "## Table 11: size and time"
    header = ["Variant", "Parameters", "Milliseconds per person"]
    yield format_table(header, map(format_row, VARIANTS))


def _format_conclusions(study: Study) -> Iterator[str]:
    """Yield the Markdown blocks that say which of the paper's conclusions hold."""
    yield "## Which conclusions hold here"
    claims = _check_encoder_claims(study)
    rows = [[claim, _format_outcome(holds)] for claim, holds in claims.items()]
    yield format_table(["Stage 1, one seed", ""], rows)
    claims_by_kind = [_check_predictor_claims(study, kind) for kind in study.data.test]
    rows = [
        [claim, *(_format_outcome(kind_claims[claim]) for kind_claims in claims_by_kind)]
        for claim in claims_by_kind[0]
    ]
    yield format_table(["Stage 2, by ADE", *study.data.test], rows)


def _check_encoder_claims(study: Study) -> dict[str, bool]:
    """Return whether each of the paper's conclusions about stage 1 holds."""
    best_mask = MASKS[_score_masks(study)[..., 0].mean(axis=1).argmin()]
    mpjpe_by_ratio = _score_sweep(study, "mask_ratio", published.MPJPE_BY_RATIO)
    best_ratio = min(mpjpe_by_ratio, key=mpjpe_by_ratio.__getitem__)
    mpjpe_by_depth = _score_sweep(study, "encoder_layers", published.MPJPE_BY_DEPTH)
    best_depth = min(mpjpe_by_depth, key=mpjpe_by_depth.__getitem__)
    all_joints = study.score_encoder(DEFAULT_MASK, DEFAULT_MASK_RATIO, hidden_only=False)
    masked_joints = study.score_encoder(DEFAULT_MASK, DEFAULT_MASK_RATIO, hidden_only=True)
    return {
        "Training on random masks carries over best to all three": best_mask == "random",
        "A training ratio of 0.5 or 0.6 is best": best_ratio in (0.5, 0.6),
        "A depth of 2 or 3 is best": best_depth in (2, 3),
        "The loss should count all joints": all_joints.mpjpe < masked_joints.mpjpe,
    }


def _check_predictor_claims(study: Study, kind: str) -> dict[str, Bools]:
    """Return, for each seed, whether each conclusion about stage 2 holds on the data of `kind`."""

    def get_ade(variant: str, condition: str = CLEAN_CONDITION) -> Floats:
        return np.array([score.ade for score in _score_seeds(study, kind, condition, variant)])

    def get_zeroing_cost(variant: str) -> Floats:
        return get_ade(variant, ZEROED_CONDITION) - get_ade(variant)

    wins_by_ratio = [
        get_ade("ours", ratio) < get_ade("standard", ratio) for ratio in ("0.2", "0.4", "0.6")
    ]
    return {
        "Standard beats positions only": get_ade("standard") < get_ade("positions-only"),
        "Ours beats standard on clean skeletons": get_ade("ours") < get_ade("standard"),
        "Ours beats standard at every mask ratio": np.all(wins_by_ratio, axis=0),
        "Ours beats ST-GCN at 0.6": get_ade("ours", "0.6") < get_ade("st-gcn", "0.6"),
        "Training on corruption costs accuracy on clean skeletons": (
            get_ade("corruption-trained") > get_ade("standard")
        ),
        "Reconstruction helps ours at 0.6": (
            get_ade("ours-reconstruction", "0.6") < get_ade("ours", "0.6")
        ),
        "Ours loses more than standard when its features are zeroed": (
            get_zeroing_cost("ours") > get_zeroing_cost("standard")
        ),
    }


def _format_outcome(holds: bool | Bools) -> str:
    """Describe whether a claim `holds`, which may be one value per seed."""
    if np.all(holds):
        return "holds"
    if not np.any(holds):
        return "does not hold"
    return f"unclear: {np.sum(holds)} of {np.size(holds)} seeds"
