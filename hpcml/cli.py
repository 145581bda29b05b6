"""The commands. They parse and print, and decide nothing."""

import sys
import warnings
from collections.abc import Collection
from pathlib import Path
from typing import Annotated

import typer

import hpcml
from hpcml import api
from hpcml.errors import InputError, MemberWarning
from hpcml.experiment.experiment import Experiment, parse_assignments
from hpcml.training.replicas import connect

app = typer.Typer(
    help="From NetCDF files to trained, scored ensembles. Exit status: 0 done, 1 some work failed, 2 refused.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ExperimentFile = Annotated[Path, typer.Argument(help="The experiment's TOML file.")]
Out = Annotated[Path | None, typer.Option(metavar="DIR", help="The run folder.", show_default="runs/<name>")]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override a setting; the value is TOML."),
]
Force = Annotated[bool, typer.Option("--force", help="Redo the shards and members that a change made stale.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"hpcml {hpcml.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


@app.command()
def demo(
    task: Annotated[str, typer.Argument()] = "events",
    out: Out = None,
    overrides: Overrides = None,
    force: Force = False,
) -> None:
    """Make labelled synthetic data, then run the whole job on it."""
    out = out or Path("runs", "demo")
    _run(api.demo_experiment(task, out), out, overrides, force, api.STAGES)


@app.command()
def init(task: str, folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write a commented experiment file."""
    path = api.init(task, folder)
    print(f"Wrote {path}. Point it at your files, then: hpcml run {path}")


def _add_command(name: str, stages: Collection[str], summary: str) -> None:
    @app.command(name, help=summary)
    def command(experiment: ExperimentFile, out: Out = None, overrides: Overrides = None, force: Force = False) -> None:
        _run(experiment, out, overrides, force, stages)


_add_command("run", api.STAGES, "Preprocess, train, evaluate and report. Does only what is missing.")
_add_command("preprocess", ["preprocess"], "Write the shards.")
_add_command("train", ["train"], "Train the members that are missing.")
_add_command("evaluate", ["evaluate"], "Score the trained members and write their predictions.")
_add_command("report", ["report"], "Write report.html.")


def _run(path: Path, out: Path | None, overrides: list[str] | None, force: bool, stages: Collection[str]) -> None:
    replicas = connect()
    experiment = replicas.on_leader(lambda: Experiment.load(path, parse_assignments(overrides or [])))
    warnings.simplefilter("ignore", MemberWarning)
    run = api.run(experiment, out, stages=stages, force=force)
    if replicas.is_leader:
        if "evaluate" in stages:
            print(f"\nEnsembles in the test period:\n{run.ranking().to_string(float_format='%.3f')}\n")
        print(
            f"Report: {run.path / 'report.html'}" if "report" in stages else f"Run folder: {run.path}",
            flush=True,
        )
        for name, cause in run.failures.items():
            print(f"hpcml: {name} failed: {cause}", file=sys.stderr)
    replicas.gather(None)  # a launcher ends all ranks at the first that exits with an error
    raise typer.Exit(1 if run.failures else 0)


def main() -> None:
    try:
        with connect().aborting_on_errors():
            app(prog_name="hpcml")
    except InputError as refusal:
        if not refusal.is_echo:
            print(f"hpcml: {refusal}", file=sys.stderr)
        sys.exit(2)
