"""Seeded generators, and loaders for public files."""

from ._generators import (
    STRUCTURES,
    Sample,
    make_binary_selection_bias,
    make_collinear,
    make_collinear_toy,
    make_selection_bias,
)
from ._logistic import make_logistic_selection_bias
from ._public import (
    Environments,
    load_adult,
    load_bike_sharing,
    load_heart_disease,
    load_king_county,
    load_office_caltech,
    load_student,
    load_wine_quality,
)
from ._scenes import Scenes, make_scenes
from ._teaching import make_earnings, make_simpson
from ._visual_words import VisualWords

__all__ = [
    "Environments",
    "Sample",
    "Scenes",
    "VisualWords",
    "load_adult",
    "load_bike_sharing",
    "load_heart_disease",
    "load_king_county",
    "load_office_caltech",
    "load_student",
    "load_wine_quality",
    "make_binary_selection_bias",
    "make_collinear",
    "make_collinear_toy",
    "make_earnings",
    "make_logistic_selection_bias",
    "make_scenes",
    "make_selection_bias",
    "make_simpson",
]
