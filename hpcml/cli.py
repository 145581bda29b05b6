"""The commands. They parse and print, and decide nothing."""

import shlex
import sys
import warnings
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import hpcml
from hpcml import api, faults
from hpcml.errors import InputError, MemberWarning
from hpcml.experiment.experiment import Experiment, parse_assignments
from hpcml.training.replicas import connect

app = typer.Typer(
    help="From NetCDF files to trained, scored ensembles. Exit status: 0 done, 1 some work failed, 2 refused, "
    "3 stopped by a signal.",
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
ProfileFile = Annotated[Path | None, typer.Option(metavar="FILE", help="A site profile, such as slurm/v100.toml.")]
Code = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE.py", help="The file of your own network, which a run folder never loads by itself."),
]
RunPath = Annotated[Path, typer.Argument(help="The run folder.")]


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
    out = out or Path("runs", "demo" if task == "events" else f"demo-{task}")
    with connect().aborting_on_errors():
        path = api.demo_experiment(task, out)
    _run(path, out, overrides, force, api.STAGES, [])


@app.command()
def init(task: str, folder: Annotated[Path, typer.Argument(metavar="[DIR]")] = Path()) -> None:
    """Write a commented experiment file, the sbatch scripts and site profiles."""
    path = api.init(task, folder)
    print(f"Wrote {path}, with jobs/ and slurm/ beside it for a cluster.")
    print(f"Point it at your files, then: hpcml run {shlex.quote(str(path))}")


@app.command()
def inspect(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="NetCDF, GRIB, ZIP, Zarr or station CSV.")],
) -> None:
    """Show what hpcml sees in data files: variables, levels, units, grid, calendar, period and gaps."""
    print(api.inspect(files))


def _add_command(name: str, stages: Collection[str], summary: str) -> None:
    @app.command(name, help=summary)
    def command(
        experiment: ExperimentFile,
        out: Out = None,
        overrides: Overrides = None,
        force: Force = False,
        code: Code = None,
    ) -> None:
        _run(experiment, out, overrides, force, stages, code or [])


_add_command(
    "run", api.STAGES, "Preprocess, train, evaluate, apply to scenarios and report. Does only what is missing."
)
_add_command("preprocess", ["preprocess"], "Write the shards.")
_add_command("train", ["train"], "Train the members that are missing.")
_add_command("evaluate", ["evaluate"], "Score the trained members and write their predictions.")
_add_command("report", ["report"], "Apply the run to its scenarios, and write report.html.")


@app.command()
def submit(
    experiment: ExperimentFile,
    out: Out = None,
    profile: ProfileFile = None,
    overrides: Overrides = None,
    force: Force = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Only print the plan, its device hours and the job scripts.")
    ] = False,
    bench: Annotated[
        Path | None,
        typer.Option(metavar="FILE.json", help="What 'hpcml bench' measured.", show_default="the run folder's"),
    ] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Return only when the jobs have ended.")] = False,
    code: Code = None,
) -> None:
    """Queue Slurm jobs for what is missing, up to the report. Without Slurm, run it here."""
    settings = Experiment.load(experiment, parse_assignments(overrides or []))
    run = api.submit(settings, out, profile=profile, force=force, dry_run=dry_run, bench=bench, code=code or ())
    if run.jobs and not wait:
        print(f"Follow it with: hpcml status {shlex.quote(str(run.path))}")
    elif not dry_run:
        _finish(run.wait() if run.jobs else run, api.STAGES)


@app.command()
def batch(
    experiment: Annotated[Path | None, typer.Argument(help="The experiment's TOML file.", show_default="demo")] = None,
    out: Annotated[Path | None, typer.Argument(metavar="[DIR]", show_default="runs/<name>")] = None,
    overrides: Overrides = None,
    force: Force = False,
    until: Annotated[str, typer.Option(metavar="STAGE", help="The last stage to do.")] = "report",
    code: Code = None,
) -> None:
    """For sbatch scripts: share a run with the job's other tasks, and requeue when stopped."""
    with connect().aborting_on_errors():
        run = api.run_in_job(experiment, parse_assignments(overrides or []), out, until, force, code or [])
        _finish(run, api.STAGES if until == "report" and (run.path / "report.html").exists() else [])


@app.command()
def predict(
    run: RunPath,
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="Files with the predictors.")],
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="Where to write the predictions.")],
    model: Annotated[str | None, typer.Option(metavar="NAME", show_default="the one that ranks first")] = None,
    adjust: Annotated[
        str, typer.Option(help="monthly, anomaly or none. By default, a climate model's files get monthly.")
    ] = "auto",
    mapped: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="PREDICTOR=NAME", help="What stands for a predictor in the files."),
    ] = None,
    code: Code = None,
    draws: Annotated[int | None, typer.Option(help="How many realisations to draw.")] = None,
    km: Annotated[float | None, typer.Option(help="For a ladder: the rung to end at.", show_default="finest")] = None,
    climate: Annotated[str | None, typer.Option(help="For a ladder: whose models to use.", show_default="last")] = None,
    select: Annotated[
        list[str] | None, typer.Option(metavar="DIMENSION=VALUE", help="Choose an ensemble member or forecast step.")
    ] = None,
    units: Annotated[
        list[str] | None, typer.Option(metavar="PREDICTOR=UNITS", help="Replace units that are absent or wrong.")
    ] = None,
    kind: Annotated[
        list[str] | None, typer.Option(metavar="PREDICTOR=KIND", help="Whether it is rain or other.")
    ] = None,
    totals: Annotated[
        list[str] | None, typer.Option(metavar="PREDICTOR=HOW", help="step, since-midnight or since-start.")
    ] = None,
) -> None:
    """Apply a finished run to new files."""
    others: dict[str, Any] = {"code": code or (), "draws": draws, "km": km, "climate": climate}
    others |= {
        "variables": _mapping(mapped, "--map tcw=prw"),
        "units": _mapping(units, "--units tas=degC"),
        "kind": _mapping(kind, "--kind RW=rain"),
        "totals": _mapping(totals, "--totals tp=step"),
        "select": parse_assignments(map("=".join, _mapping(select, "--select number=3").items())),
    }
    api.open_run(run).predict(files, model, adjust=adjust, out=out, **others)
    print(f"Wrote {out}")


@app.command()
def perfect_model(
    run: RunPath,
    scenario: Annotated[str | None, typer.Argument(show_default="the first")] = None,
    out: Annotated[Path | None, typer.Option(metavar="DIR", show_default="<run>-perfect-<scenario>")] = None,
    force: Force = False,
    code: Code = None,
) -> None:
    """Train a run's methods on a climate model's own past, and show how much of its change each recovers."""
    with connect().aborting_on_errors():
        table = api.open_run(run).perfect_model(scenario, out, force=force, code=code or ())
    if connect().is_leader:
        print(f"\n{table.to_string(float_format='%.2f', na_rep='')}\n")
        print("Changes of rain and each share are in per cent. All but the mean are of single draws.")


@app.command()
def budget(
    files: Annotated[list[str], typer.Argument(metavar="FILE...", help="The NetCDF files of one simulation.")],
    against: Annotated[
        list[str] | None,
        typer.Option(metavar="FILE", help="The control run. Repeat it, in order, for the steps of a series."),
    ] = None,
    out: Annotated[Path, typer.Option(metavar="FILE.nc", help="The figure goes beside it.")] = Path("budget.nc"),
    mapped: Annotated[
        list[str] | None,
        typer.Option("--map", metavar="QUANTITY=NAME", help="What stands for a quantity in the files."),
    ] = None,
    bottom: Annotated[str | None, typer.Option(metavar="LEVEL", help="The lowest level, as in 500m or 900hPa.")] = None,
    top: Annotated[str | None, typer.Option(metavar="LEVEL", help="The highest level, as in 7km or 400hPa.")] = None,
    skip: Annotated[int, typer.Option(metavar="N", help="Times of spin-up to leave out.")] = 0,
    edges: Annotated[
        list[float] | None, typer.Option("--edge", metavar="KM", help="A wavelength between bands; repeat it.")
    ] = None,
    periodic: Annotated[str, typer.Option(metavar="AXES", help="auto, xy, x, y or none.")] = "auto",
) -> None:
    """Work out a simulation's spectral energy budget, and how it differs between runs."""
    from hpcml.energy_budget.comparison import budget, summary

    if against and len(files) > 1:  # the shell would have spilled the control's files into this run
        raise InputError("with --against, give each run as one file or as a pattern in quotes, like 'warm/*.nc'.")
    how: dict[str, Any] = {"bottom": bottom, "top": top, "skip": skip, "edges": edges or None, "periodic": periodic}
    result = budget(files, against or (), out=out, variables=_mapping(mapped, "--map theta=th"), **how)
    print(f"{summary(result)}\n\nWrote {out} and {out.with_suffix('.png')}")


@app.command()
def status(
    run: RunPath, as_json: Annotated[bool, typer.Option("--json", help="Print it for scripts.")] = False
) -> None:
    """Show which members are done, running or failed, the jobs, and the time left."""
    state = api.open_run(run).status()
    print(state.to_json() if as_json else state)
    sys.exit(1 if state.failures or state.cause else 0)


@app.command()
def cancel(run: RunPath) -> None:
    """Stop the run's jobs and processes. Networks save first."""
    stopped = api.open_run(run).cancel()
    print(f"Stopping {', '.join(stopped)}." if stopped else "Nothing is running or queued.")


@app.command()
def bench(
    models: Annotated[list[str] | None, typer.Argument(metavar="[MODEL...]", show_default="the demo's")] = None,
    task: Annotated[str | None, typer.Option(help="The task, where two have a model of one name.")] = None,
    seconds: Annotated[float, typer.Option(help="How long each measurement trains.")] = 10,
    json: Annotated[Path | None, typer.Option(metavar="FILE.json", help="Add the measurements to this file.")] = None,
    experiment: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Measure this experiment's networks on its own data.")
    ] = None,
    out: Out = None,
    overrides: Overrides = None,
    scaling: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Add this launch's ranks to a plot of scaling.")
    ] = None,
    code: Code = None,
) -> None:
    """Measure training speed, memory and time shares here, by default on synthetic data, and recommend a placement."""
    if (out or overrides) and not experiment:
        raise InputError("--out and --set belong with --experiment. To keep the figures, use --json.")
    with connect().aborting_on_errors():
        load = partial(Experiment.load, overrides=parse_assignments(overrides or []))
        settings = connect().on_leader(lambda: load(experiment).with_code(code or ()) if experiment else None)
        table = api.bench(models or [], task, seconds, settings, out, json, scaling)
    if connect().is_leader:
        print(table)


@app.command()
def doctor(profile: ProfileFile = None) -> None:
    """Check torch against the GPU, Horovod, MPI and Slurm. Under srun or mpirun, check that launch too."""
    findings = api.doctor(profile)
    for finding in findings:
        print(finding, flush=True)
    sys.exit(1 if any(finding.is_problem for finding in findings) else 0)


def _mapping(texts: list[str] | None, example: str) -> dict[str, str]:
    pairs = [text.partition("=") for text in texts or ()]
    if not all(name for _, _, name in pairs):
        raise InputError(f"{example.split()[0]} takes a name and a value, as in {example}.")
    return {key: value for key, _, value in pairs}


def _run(
    path: Path, out: Path | None, overrides: list[str] | None, force: bool, stages: Collection[str], code: list[str]
) -> None:
    with connect().aborting_on_errors():
        _finish(api.run_as_command(path, parse_assignments(overrides or []), out, stages, force, code), stages)


def _finish(run: api.Run, stages: Collection[str]) -> None:
    replicas = connect()
    if replicas.is_leader:
        if "evaluate" in stages:
            print(f"\nEnsembles in the test period:\n{run.ranking().to_string(float_format='%.3f', na_rep='')}\n")
            if "crps" in run.ranking() and "mse" in run.ranking():
                print("The CRPS is of the draws, and the other scores are of the mean. The report has the indices.")
        print(
            f"Report: {run.path / 'report.html'}" if "report" in stages else f"Run folder: {run.path}",
            flush=True,
        )
        for name, cause in run.failures.items():
            print(f"hpcml: {name} failed: {cause}", file=sys.stderr)
    replicas.gather(None)  # a launcher ends all ranks at the first that exits with an error
    sys.exit(1 if run.failures else 0)


def main() -> None:
    warnings.simplefilter("ignore", MemberWarning)
    try:
        with faults.explained():
            app(prog_name="hpcml")
    except InputError as refusal:
        if not refusal.is_echo:
            print(f"hpcml: {refusal}", file=sys.stderr)
        sys.exit(refusal.exit_status)
