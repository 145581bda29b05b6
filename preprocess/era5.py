"""Download the ERA5 that an experiment's predictors need. Run it again to continue."""

import argparse
import json
import shutil
import sys
from collections import deque
from pathlib import Path
from typing import Any

import common
import era5_requests
import numpy as np
import xarray as xr
from era5_requests import Destination, Request
from rich.filesize import decimal

from hpcml.errors import InputError, UnfinishedError
from hpcml.experiment.experiment import Experiment, parse_assignments
from hpcml.physics.convection import GRAVITY
from hpcml.store import atomic

QUEUED_AT_ONCE = 4
MOST_FAILURES = 10


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", type=Path, help="the experiment's TOML file")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="override a setting")
    parser.add_argument("--grid", type=float, default=era5_requests.NATIVE_GRID, metavar="DEGREES", help="0.25 or more")
    parser.add_argument(
        "--every", type=int, default=1, choices=(1, 2, 3, 4, 6, 8, 12), help="hours between instantaneous fields"
    )
    parser.add_argument("--dry-run", action="store_true", help="print the requests, and send none")
    options = parser.parse_args(arguments)
    if not era5_requests.NATIVE_GRID <= options.grid <= 10:
        raise InputError("--grid must be from 0.25 to 10 degrees.")
    experiment = Experiment.load(options.experiment, parse_assignments(options.set))
    try:
        if "predictors" in experiment.derived:
            raise InputError(f"the {experiment.task} task takes no ERA5 predictors.")
        destination = Destination(experiment.predictors.files)
        requests = era5_requests.missing(experiment, destination, options.grid, options.every)
    except InputError as error:
        raise InputError(f"{options.experiment}: {error}") from None

    if options.dry_run:
        for request in requests:
            print(json.dumps({"file": str(destination.path(request)), "dataset": request.dataset, **request.body}))
    size = sum(request.bytes for request in requests)
    where = "" if experiment.predictors.region else " for the whole globe, as predictors.region is not set"
    print(f"{len(requests)} requests to make, about {decimal(size)}{where}, into {destination.folder}")
    if requests and not options.dry_run:
        _check_room(destination.folder, size)
        _download_all(_connect(), requests, destination)


def _check_room(folder: Path, size: int) -> None:
    free = shutil.disk_usage(next(path for path in (folder, *folder.parents) if path.exists())).free
    if size > free:
        raise InputError(
            f"{folder} has only {decimal(free)} free. Set a smaller predictors.region, or use --grid or --every."
        )


def _connect() -> Any:
    try:
        import cdsapi
    except ImportError:
        raise InputError("downloading needs cdsapi: pip install 'cdsapi>=0.7.7'") from None
    advice = "See https://cds.climate.copernicus.eu/how-to-api."
    try:
        client = cdsapi.Client(wait_until_complete=False, quiet=True, progress=sys.stderr.isatty())
    except Exception as error:  # cdsapi raises the base class
        raise InputError(f"{error}. {advice}") from None
    if ":" in client.key:
        raise InputError(f"the key is of the former Climate Data Store, which closed in 2024. {advice}")
    return client


def _download_all(client: Any, requests: list[Request], destination: Destination) -> None:
    waiting, failures = deque(requests), 0
    queued: deque[tuple[Request, Any]] = deque()
    while (waiting or queued) and failures < MOST_FAILURES:
        while waiting and len(queued) < QUEUED_AT_ONCE:
            request = waiting.popleft()
            queued.append((request, _job(client, request, destination.path(request))))
        request, job = queued.popleft()
        path = destination.path(request)
        print(f"{len(requests) - len(waiting) - len(queued)}/{len(requests)} {path.name}", flush=True)
        try:
            _fetch(job, request, path)
        # multiurl asserts the size of a download.
        except (OSError, RuntimeError, AssertionError) as error:
            failures += 1
            print(f"  failed: {error}", flush=True)
        _ticket(path).unlink(missing_ok=True)
    if failures:
        raise UnfinishedError(f"{failures} requests failed. Run the same command again for what is missing.")


def _ticket(path: Path) -> Path:
    """It names the job that makes `path`, so that a second run keeps its place in the queue."""
    return path.with_name(f".{path.name}.job")


def _job(client: Any, request: Request, path: Path) -> Any:
    try:
        job = client.client.get_remote(_ticket(path).read_text())
        if job.status in ("accepted", "running", "successful"):
            return job
    except OSError:  # there is no ticket, or the service has forgotten the job
        pass
    try:
        job = client.retrieve(request.dataset, request.body)
        atomic.write_text(_ticket(path), job.request_id)
    except OSError as error:
        raise InputError(f"{path.name} could not be requested: {error}") from None
    return job


def _fetch(job: Any, request: Request, path: Path) -> None:
    for leftover in path.parent.glob(f".*{request.stem}*.tmp"):
        leftover.unlink()
    with atomic.writing(path) as temporary:
        job.download(str(temporary))
        with xr.open_dataset(temporary, engine="netcdf4") as dataset:
            field = _checked(dataset, request)
            if not request.is_static:
                return
            field = field.isel(valid_time=0).reset_coords(drop=True).load().drop_encoding()
        if request.name == "orog":
            field = (field / GRAVITY).drop_attrs(deep=False).assign_attrs(standard_name="surface_altitude", units="m")
        field.rename(request.name).to_netcdf(temporary, engine="netcdf4")


def _checked(dataset: xr.Dataset, request: Request) -> xr.DataArray:
    """The file's name will vouch for its content."""
    name = "z" if request.name == "orog" else request.name
    if name not in dataset.data_vars:
        raise RuntimeError(f"the file holds {', '.join(map(str, dataset.data_vars))} in place of {name}")
    field, (rows, columns) = dataset[name], request.shape
    times = (np.array(request.days, "datetime64[h]")[:, None] + np.array(request.hours)).ravel()
    wanted = {"valid_time": times} | ({"pressure_level": np.array(request.levels)} if request.levels else {})
    for axis, values in wanted.items():
        if axis not in field.dims or not np.array_equal(np.sort(field[axis].values), values):
            raise RuntimeError(f"the file does not have the {len(values)} values of {axis} that were asked for")
    # The service may round the edges of an area inwards.
    if field.sizes.get("latitude", 0) < rows - 2 or field.sizes.get("longitude", 0) < columns - 2:
        raise RuntimeError(f"the file does not have the {rows} x {columns} points that were asked for")
    return field


if __name__ == "__main__":
    common.run(main)
