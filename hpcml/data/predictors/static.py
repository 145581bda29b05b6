"""Predictors that do not change, such as a land-sea mask or orography."""

from typing import NamedTuple

import numpy as np

from hpcml.data.files.netcdf import Layout
from hpcml.data.grids import regrid
from hpcml.data.series.daily import uncut
from hpcml.data.shards.manifest import STATIC
from hpcml.errors import InputError
from hpcml.experiment.sections import Reading

# ERA5 and others give these one time step. Any other variable with one step is more likely a mistake.
_INVARIANTS = {
    *("lsm", "z", "sdor", "sdfor", "slor", "anor", "isor", "slt", "cl", "dl", "cvl", "cvh", "tvl", "tvh"),
    *("orog", "sftlf", "sftgif", "orography", "elevation", "hgt", "land", "landmask", "mask"),
}


class StaticField(NamedTuple):
    values: np.ndarray
    units: str
    statistic: str = STATIC


def is_static(layouts: list[Layout]) -> bool:
    return all(
        layout.time_dimension is None
        or (len(layouts) == len(layout.seconds) == 1 and layout.level is None and layout.name.lower() in _INVARIANTS)
        for layout in layouts
    )


def read(name: str, layouts: list[Layout], grid: regrid.Grid, reading: Reading) -> StaticField:
    """On `grid`, by area means where the file has another."""
    whole = [uncut(name, layout, reading.select) for layout in layouts]
    fields = [_on_grid(name, layout, grid) for layout in whole]
    for layout, field in zip(whole, fields, strict=True):
        if not np.allclose(field, fields[0], rtol=1e-3, atol=1e-3 * np.abs(fields[0]).max()):
            raise InputError(f"'{name}' has no time axis, and differs between {whole[0].path} and {layout.path}.")
    return StaticField(fields[0], reading.units.get(name, whole[0].units))


def _on_grid(name: str, layout: Layout, grid: regrid.Grid) -> np.ndarray:
    in_file = layout.places.grid
    if in_file is None or len(in_file.shape) != 2:
        raise InputError(f"{layout.path}: '{name}' is on no grid with latitudes and longitudes.")
    # A corner cell may be covered by a quarter only, where both grids end at the same centre.
    values = regrid.apply(regrid.conservative(in_file, grid), layout.read(np.zeros(1, int)).ravel(), least=0.2)
    if missing := int(np.isnan(values).sum()):
        raise InputError(
            f"{layout.path}: '{name}' has no value for {missing} of the predictors' {values.size} cells. "
            "Give a field that covers them, with any gaps filled, as by 'cdo setmisstoc,0'."
        )
    return values.reshape(grid.shape)
