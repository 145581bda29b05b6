"""The experiment file as validated, typed objects."""

from hpcml.experiment.experiment import Experiment
from hpcml.experiment.ladder import LadderExperiment

__all__ = ["Experiment", "LadderExperiment"]
