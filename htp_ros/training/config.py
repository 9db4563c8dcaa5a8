"""Training settings, their presets, and the YAML file that overrides them.

Field names are the keys of that file, and of the training record in a checkpoint.
"""

import difflib
from collections.abc import Collection
from dataclasses import Field, dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from htp_ros.core.errors import InputError
from htp_ros.core.io.yaml_file import read_yaml
from htp_ros.core.settings import check_limits, coerce_setting, define_setting
from htp_ros.core.skeleton.masks import MASK_KINDS
from htp_ros.model.config import PRESETS, ModelConfig
from htp_ros.model.migration import migrate_config_keys

_STAGE_CHOICES = {
    "optimiser": ("adam", "muon"),
    "schedule": ("cosine", "constant", "step"),
    "mask": MASK_KINDS,
    "precision": ("auto", "full", "mixed"),
}


class Variant(NamedTuple):
    """One of the paper's model variants."""

    skeleton: str  # what embeds the skeleton, as `ModelConfig.skeleton`
    reconstruct: bool  # whether stage 1 first fills in missing joints, at test time only
    mask_ratio: float  # fraction of joints masked while stage 2 trains


VARIANTS = {
    "standard": Variant("linear", False, 0.0),
    "reconstruction": Variant("linear", True, 0.0),
    "corruption-trained": Variant("linear", False, 0.5),
    "st-gcn": Variant("st-gcn", False, 0.0),
    "st-gcn-reconstruction": Variant("st-gcn", True, 0.0),
    "ours": Variant("encoder", False, 0.0),
    "ours-reconstruction": Variant("encoder", True, 0.0),
    "positions-only": Variant("none", False, 0.0),
}


def _parse_choice(name: str, value: object, choices: Collection[str]) -> str:
    """Return `value` in lower case; raise InputError for the setting `name` if not in `choices`."""
    text = str(value).lower()
    if text not in choices:
        raise InputError(f"{name} must be one of {', '.join(choices)}, not {value!r}")
    return text


@dataclass(frozen=True)
class StageConfig:
    """The optimisation and augmentation settings of one stage."""

    epochs: float = define_setting(
        10.0, "Passes over the data, which has one window per person and model step.", (1e-6, 1e5)
    )
    batch_size: int = define_setting(256, "People per step and process.", (2, 65536))
    learning_rate: float = define_setting(4e-3, "The peak of the schedule.", (1e-8, 1.0))
    weight_decay: float = define_setting(0.05, "Decoupled, on matrices only.", (0.0, 10.0))
    optimiser: str = define_setting(
        "muon", "`adam`, or `muon`: Muon for the hidden matrices and Adam for the rest."
    )
    schedule: str = define_setting(
        "cosine", "`cosine`, `constant`, or `step`: a tenth of the rate after 80% of the steps."
    )
    degrade: bool = define_setting(
        True, "Augment the input with the faults of trackers, pose estimators, maps and routes."
    )
    as_recorded: float = define_setting(
        0.0, "Stage 2: fraction of batches that `degrade` leaves clean.", (0.0, 1.0)
    )
    vary: bool = define_setting(
        True, "With `degrade`: add rescaled, time-reversed and generated scenes."
    )
    rare: float = define_setting(
        1.0, "Weight of hard cases: slow or noisy sensors, new tracks and maneuvers.", (1.0, 4.0)
    )
    keep: float = define_setting(
        0.0, "Fine-tuning: fraction of the initial weights blended into the result.", (0.0, 0.9)
    )
    modes_weight: float = define_setting(
        0.5, "Stage 2: weight of the modes' loss, relative to the best path's.", (0.0, 100.0)
    )
    mask: str = define_setting(
        "random", "Without `degrade`: the joint mask, `random`, `consistent` or `body_part`."
    )
    mask_ratio: float = define_setting(
        0.0, "Without `degrade`: fraction of joints masked.", (0.0, 0.95)
    )
    precision: str = define_setting(
        "auto", "`full`, `mixed`, or `auto`: mixed on a GPU that supports bfloat16."
    )

    def __post_init__(self) -> None:
        check_limits(self)
        for name, choices in _STAGE_CHOICES.items():
            _parse_choice(name, getattr(self, name), choices)


@dataclass(frozen=True)
class PretrainConfig(StageConfig):
    """The settings of stage 1."""

    hidden_only: bool = define_setting(False, "Count only the masked joints in the loss.")


@dataclass(frozen=True)
class Config:
    """A model's sizes and the settings of each stage. The defaults are the `robot` preset."""

    model: ModelConfig = PRESETS["robot"]
    pretrain: PretrainConfig = PretrainConfig(
        epochs=55.0, batch_size=64, learning_rate=5e-3, mask_ratio=0.5
    )
    train: StageConfig = StageConfig(epochs=80.0)
    fine_tune: StageConfig = StageConfig(
        epochs=15.0, learning_rate=2e-3, as_recorded=0.7, vary=False, keep=0.3
    )
    seed: int = define_setting(
        0, "Seeds the initial weights, the generated data and the batches.", (0, 2**32 - 1)
    )
    terms: str = define_setting(
        "", "The credits and licence terms of the training data, stored in the checkpoint."
    )

    def __post_init__(self) -> None:
        check_limits(self)

    def apply_variant(self, name: str) -> "Config":
        """Return these sizes and schedules as the variant `name`, a key of VARIANTS."""
        variant = VARIANTS[_parse_choice("variant", name, VARIANTS)]
        model = replace(self.model, skeleton=variant.skeleton, reconstruct=variant.reconstruct)
        return replace(self, model=model, train=replace(self.train, mask_ratio=variant.mask_ratio))


TRAINING_PRESETS = {
    "robot": Config(),
    "paper": Config(
        model=PRESETS["paper"],
        pretrain=PretrainConfig(
            epochs=50.0,
            batch_size=1024,
            learning_rate=1.5e-4,
            weight_decay=0.0,
            optimiser="adam",
            schedule="constant",
            degrade=False,
            mask_ratio=0.5,
        ),
        train=StageConfig(
            epochs=50.0,
            batch_size=64,
            learning_rate=1e-4,
            weight_decay=0.0,
            optimiser="adam",
            schedule="step",
            degrade=False,
        ),
    ),
}

_SectionT = TypeVar("_SectionT", Config, StageConfig, ModelConfig)


def load_config(path: Path | None, preset: str | None = None, variant: str | None = None) -> Config:
    """Build the settings of a run: a preset, then a variant, then the values of a YAML file.

    Args:
        path: The YAML file, or None for no overrides.
        preset: A key of TRAINING_PRESETS; by default the file's `preset`, else "robot".
        variant: A key of VARIANTS; by default the file's `variant`, else none.
    """
    try:
        values = _parse_mapping(read_yaml(path) if path else None, "the file")
        file_preset = values.pop("preset", "robot")
        file_variant = values.pop("variant", None)
        config = TRAINING_PRESETS[_parse_choice("preset", preset or file_preset, TRAINING_PRESETS)]
        if variant := variant or file_variant:
            config = config.apply_variant(variant)
        return _override_section(config, values)
    except InputError as error:
        raise InputError(f"{path or 'settings'}: {error}") from error


def _parse_mapping(values: Any, name: str) -> dict[str, Any]:
    """Return the YAML mapping `values` with snake_case keys. `name` is for the error message."""
    if not isinstance(values, dict | None):
        raise InputError(f"{name} must hold `key: value` lines, not {values!r}")
    return {str(key).lower().replace("-", "_"): value for key, value in (values or {}).items()}


def _override_section(section: _SectionT, values: dict[str, Any]) -> _SectionT:
    """Return the dataclass `section` with the YAML `values`, recursing into nested sections."""
    if isinstance(section, ModelConfig):
        values = migrate_config_keys(values)
    fields_by_name = {field.name: field for field in fields(section)}
    changes: dict[str, Any] = {}
    for key, value in values.items():
        if key not in fields_by_name:
            raise InputError(
                f"unknown key {key!r}; did you mean {_find_similar_key(key, section)}?"
            )
        current: Any = getattr(section, key)
        if isinstance(current, StageConfig | ModelConfig):
            subsection: Any = current
            changes[key] = _override_section(subsection, _parse_mapping(value, key))
        else:
            changes[key] = _parse_value(fields_by_name[key], value)
    return replace(section, **changes)


def _parse_value(field: Field, value: Any) -> Any:
    """Convert a YAML `value` to the type of `field`. Every text but `terms` ignores case."""
    if field.name == "terms":
        return str(value or "")
    if isinstance(field.default, str):
        return str(value).lower()
    return coerce_setting(field, value)


def _find_similar_key(key: str, section: Any) -> str:
    """Return the key of `section`, or of a section below it, that is most similar to `key`."""
    descriptions = {field.name: field.name for field in fields(section)}
    if isinstance(section, Config):
        descriptions |= {"preset": "preset", "variant": "variant"}
        for section_name in ("model", "pretrain", "train"):
            for field in fields(getattr(section, section_name)):
                descriptions[field.name] = f"{field.name} under {section_name}"
    return descriptions[difflib.get_close_matches(key, descriptions, n=1, cutoff=0)[0]]
