"""Saving and loading fitted models."""

from ._model_file import dumps, load, save
