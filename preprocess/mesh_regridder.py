"""Area means of a mesh's values on a regular grid."""

from pathlib import Path

import mesh_files
import mesh_weights
import numpy as np
import xarray as xr
from mesh_files import opened
from scipy import sparse

from hpcml.data.grids import regrid
from hpcml.errors import InputError

LEAST_COVER = 0.5  # of a grid cell, by mesh cells that have values
_VALUES_A_READ = 2**23


class Regridder:
    def __init__(self, path: Path, lat_edges: np.ndarray, lon_edges: np.ndarray) -> None:
        self.path, self.edges = path, {"lat": lat_edges, "lon": lon_edges}
        blocks, used, self.cells = [], [], 0
        with opened(path) as mesh:
            self.uuid = mesh.attrs.get("uuidOfHGrid")
            for lat, lon in mesh_files.corners(path, mesh):
                block = mesh_weights.shares(lat, lon, lat_edges, lon_edges)
                overlapping = np.flatnonzero(np.diff(block.indptr))
                blocks.append(block[:, overlapping])
                used.append(self.cells + overlapping)
                self.cells += len(lat)
        self.used, self.weights = np.concatenate(used), sparse.csr_array(sparse.hstack(blocks))
        self.covered = int((self.weights.sum(axis=1) >= LEAST_COVER).sum())
        if not self.covered:
            raise InputError(f"{path}: the mesh covers no cell of the grid. --region is SOUTH NORTH WEST EAST.")

    def dimension(self, path: Path, dataset: xr.Dataset) -> str:
        """That of the cells, which ICON names differently in its grid file and in its output."""
        found = [str(name) for name, size in dataset.sizes.items() if size == self.cells]
        if not found or (self.uuid and dataset.attrs.get("uuidOfHGrid", self.uuid) != self.uuid):
            raise InputError(f"{path} is not on the mesh of {self.path}, which has {self.cells} cells.")
        return min(found, key=lambda name: "cell" not in name.lower())

    def read(self, array: xr.Variable, cells: str) -> np.ndarray:
        """Levels x the cells that the grid needs."""
        levels, reach = max(1, array.size // self.cells), max(1, _VALUES_A_READ * self.cells // array.size)
        pieces = []
        for wanted in np.split(self.used, np.flatnonzero(np.diff(self.used // reach)) + 1):
            block = array.isel({cells: slice(wanted[0], wanted[-1] + 1)}).load().transpose(..., cells)
            pieces.append(block.values.reshape(levels, -1)[:, wanted - wanted[0]])
        return np.hstack(pieces)

    def __call__(self, values: np.ndarray) -> np.ndarray:
        means = np.array([regrid.apply(self.weights, level, LEAST_COVER).astype("f4") for level in values])
        return means.reshape(len(values), len(self.edges["lat"]) - 1, -1)

    def axes(self) -> xr.Dataset:
        found = xr.Dataset()
        for name, about in (("lat", ("latitude", "degrees_north")), ("lon", ("longitude", "degrees_east"))):
            bounds = np.column_stack([self.edges[name][:-1], self.edges[name][1:]])
            attributes = {"standard_name": about[0], "units": about[1], "bounds": f"{name}_bnds"}
            found.coords[name] = name, bounds.mean(axis=1), attributes
            found[f"{name}_bnds"] = xr.Variable((name, "bnds"), bounds, encoding={"_FillValue": None})
        return found
