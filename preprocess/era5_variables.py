"""ERA5's variables: from the name in its NetCDF files to the name in a request."""

from hpcml.data.quantities import names
from hpcml.errors import InputError, unknown

LEVELS = (1, 2, 3, 5, 7, 10, 20, 30, 50, 70, *range(100, 250, 25), *range(250, 750, 50), *range(750, 1001, 25))

ON_LEVELS = {
    "t": "temperature",
    "q": "specific_humidity",
    "r": "relative_humidity",
    "u": "u_component_of_wind",
    "v": "v_component_of_wind",
    "w": "vertical_velocity",
    "z": "geopotential",
    "d": "divergence",
    "vo": "vorticity",
    "pv": "potential_vorticity",
    "cc": "fraction_of_cloud_cover",
    "clwc": "specific_cloud_liquid_water_content",
    "ciwc": "specific_cloud_ice_water_content",
}
INSTANT = {
    "t2m": "2m_temperature",
    "d2m": "2m_dewpoint_temperature",
    "skt": "skin_temperature",
    "sst": "sea_surface_temperature",
    "msl": "mean_sea_level_pressure",
    "sp": "surface_pressure",
    "u10": "10m_u_component_of_wind",
    "v10": "10m_v_component_of_wind",
    "u100": "100m_u_component_of_wind",
    "v100": "100m_v_component_of_wind",
    "i10fg": "instantaneous_10m_wind_gust",
    "cape": "convective_available_potential_energy",
    "kx": "k_index",
    "totalx": "total_totals_index",
    "deg0l": "zero_degree_level",
    "blh": "boundary_layer_height",
    "tcw": "total_column_water",
    "tcwv": "total_column_water_vapour",
    "tclw": "total_column_cloud_liquid_water",
    "tciw": "total_column_cloud_ice_water",
    "viwve": "vertical_integral_of_eastward_water_vapour_flux",
    "viwvn": "vertical_integral_of_northward_water_vapour_flux",
    "tcc": "total_cloud_cover",
    "lcc": "low_cloud_cover",
    "mcc": "medium_cloud_cover",
    "hcc": "high_cloud_cover",
    "sd": "snow_depth",
    "stl1": "soil_temperature_level_1",
    "swvl1": "volumetric_soil_water_layer_1",
}
# Totals and extremes of the hour before their stamp.
OF_THE_HOUR = {
    "tp": "total_precipitation",
    "cp": "convective_precipitation",
    "lsp": "large_scale_precipitation",
    "sf": "snowfall",
    "e": "evaporation",
    "pev": "potential_evaporation",
    "ro": "runoff",
    "tisr": "toa_incident_solar_radiation",
    "ssrd": "surface_solar_radiation_downwards",
    "strd": "surface_thermal_radiation_downwards",
    "ssr": "surface_net_solar_radiation",
    "str": "surface_net_thermal_radiation",
    "ttr": "top_net_thermal_radiation",
    "slhf": "surface_latent_heat_flux",
    "sshf": "surface_sensible_heat_flux",
    "mx2t": "maximum_2m_temperature_since_previous_post_processing",
    "mn2t": "minimum_2m_temperature_since_previous_post_processing",
    "fg10": "10m_wind_gust_since_previous_post_processing",
}
STATIC = {
    "lsm": "land_sea_mask",
    "z": "geopotential",
    "orog": "geopotential",  # divided by gravity on arrival
    "sdor": "standard_deviation_of_orography",
    "slor": "slope_of_sub_gridscale_orography",
    "slt": "soil_type",
    "cl": "lake_cover",
    "cvl": "low_vegetation_cover",
    "cvh": "high_vegetation_cover",
}
SINGLE = INSTANT | OF_THE_HOUR | STATIC


def levels_by_name(variables: list[str]) -> dict[str, list[int]]:
    """An experiment's predictors; a variable on a single level has an empty list."""
    found: dict[str, list[int]] = {}
    for variable in variables:
        name, _, level = variable.lower().partition("@")
        if name not in (ON_LEVELS if level else SINGLE):
            raise InputError(f"predictors.variables: {_advice(variable, bool(level))}")
        if level and float(level) not in LEVELS:
            raise InputError(f"predictors.variables: ERA5 has no level {level}. It has {', '.join(map(str, LEVELS))}.")
        if name in found and bool(level) != bool(found[name]):
            raise InputError("predictors.variables: beside 'z' on levels, ask for the ground's height as 'orog'.")
        found[name] = [*found.get(name, []), int(float(level))] if level else []
    return found


def _advice(variable: str, has_level: bool) -> str:
    name, level = names.quantity(variable)
    if name in (ON_LEVELS if level else SINGLE):
        return f"ERA5's name for '{variable}' is '{name}{f'@{level:g}' if level else ''}'."
    if name in ON_LEVELS:
        return f"'{variable}' needs a pressure level, as in '{name}@850'."
    return unknown("ERA5 variable", variable, ON_LEVELS if has_level else SINGLE)
