"""The experiment file as validated, typed objects."""

from hpcml.experiment.experiment import Experiment

__all__ = ["Experiment"]
