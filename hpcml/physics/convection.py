"""Indices of convection, for arrays of any shape.

Pressure is in hPa, temperature in K, specific humidity in kg/kg, wind in m/s and height in m.
"""

import numpy as np

from hpcml.chunks import spans

DRY_GAS_CONSTANT = 287.047
HEAT_CAPACITY = 1004.666
LATENT_HEAT = 2.50084e6
EPSILON = 0.621957  # the molar mass of water against that of dry air
FREEZING = 273.15
GRAVITY = 9.80665
KAPPA = DRY_GAS_CONSTANT / HEAT_CAPACITY

_DRIEST = 1e-9  # models give zero and negative humidities
_ASCENT_STEPS = 48
_COLUMNS_AT_ONCE = 2**14

Pressure = np.ndarray | float


def vapour_pressure(pressure: Pressure, humidity: np.ndarray) -> np.ndarray:
    """Return e = q p / (ε + (1 - ε) q), in hPa."""
    humidity = np.maximum(humidity, _DRIEST)
    return humidity * pressure / (EPSILON + (1 - EPSILON) * humidity)


def saturation_pressure(temperature: np.ndarray) -> np.ndarray:
    """Return e_s = 6.112 exp(17.67 (T - 273.15) / (T - 29.65)) over water, in hPa (Bolton, 1980)."""
    return 6.112 * np.exp(17.67 * (temperature - FREEZING) / (temperature - 29.65))


def specific_humidity(pressure: Pressure, temperature: np.ndarray, relative: np.ndarray) -> np.ndarray:
    """Return q = ε e / (p - (1 - ε) e), with e = `relative` * e_s and the relative humidity as a fraction."""
    vapour = relative * saturation_pressure(temperature)
    return EPSILON * vapour / (pressure - (1 - EPSILON) * vapour)


def dew_point(pressure: Pressure, humidity: np.ndarray) -> np.ndarray:
    """Return Td = 273.15 + 243.5 L / (17.67 - L), with L = ln(e / 6.112 hPa) (Bolton, 1980)."""
    ratio = np.log(vapour_pressure(pressure, humidity) / 6.112)
    return FREEZING + 243.5 * ratio / (17.67 - ratio)


def bulk_shear(u_low: np.ndarray, v_low: np.ndarray, u_high: np.ndarray, v_high: np.ndarray) -> np.ndarray:
    """Return the length of the vector difference between the winds at two levels."""
    return np.hypot(u_high - u_low, v_high - v_low)


def lapse_rate(t_low: np.ndarray, t_high: np.ndarray, z_low: np.ndarray, z_high: np.ndarray) -> np.ndarray:
    """Return -ΔT/Δz in K/km, which is positive where the air cools upwards."""
    return 1000 * (t_low - t_high) / (z_high - z_low)


def k_index(t850: np.ndarray, t700: np.ndarray, t500: np.ndarray, q850: np.ndarray, q700: np.ndarray) -> np.ndarray:
    """Return K = T850 - T500 + Td850 - (T700 - Td700), in degrees Celsius (George, 1960)."""
    return t850 - t500 + dew_point(850, q850) - FREEZING - (t700 - dew_point(700, q700))


def total_totals(t850: np.ndarray, t500: np.ndarray, q850: np.ndarray) -> np.ndarray:
    """Return the total totals index, T850 + Td850 - 2 T500 (Miller, 1972)."""
    return t850 + dew_point(850, q850) - 2 * t500


def theta_e(pressure: Pressure, temperature: np.ndarray, humidity: np.ndarray) -> np.ndarray:
    """Return the equivalent potential temperature by equation 39 of Bolton (1980).

    θe = T (1000 / (p - e))^0.2854 (T / T_L)^(0.28 r) exp((3036 / T_L - 1.78) r (1 + 0.448 r)), with r the mixing ratio
    and T_L the temperature at the lifting condensation level.
    """
    vapour, ratio = vapour_pressure(pressure, humidity), _mixing_ratio(humidity)
    condensing = _condensation_temperature(pressure, temperature, humidity)
    dry = temperature * (1000 / (pressure - vapour)) ** 0.2854 * (temperature / condensing) ** (0.28 * ratio)
    return dry * np.exp((3036 / condensing - 1.78) * ratio * (1 + 0.448 * ratio))


def wmaxshear(cape: np.ndarray, shear: np.ndarray) -> np.ndarray:
    """Return sqrt(2 CAPE) * shear, in m2/s2 (Taszarek et al., 2017)."""
    return np.sqrt(2 * np.maximum(cape, 0)) * shear


def cape(
    levels: np.ndarray, temperature: np.ndarray, humidity: np.ndarray, ground: np.ndarray | None = None
) -> np.ndarray:
    """Return CAPE = R_d ∫ max(Tv of the parcel - Tv, 0) d ln p in J/kg, with Tv the virtual temperature.

    The fields are levels x ..., from the bottom up. The parcel starts at the lowest level that is not below the surface
    pressure `ground`. The integral runs from its condensation level to the highest level, with the environment linear
    in ln p.
    """
    levels, shape = np.asarray(levels, float), temperature.shape[1:]
    temperature, humidity = temperature.reshape(len(levels), -1), humidity.reshape(len(levels), -1)
    start = np.zeros(temperature.shape[1], int) if ground is None else lowest_above(levels, ground.ravel())
    pieces = [
        _cape(levels, temperature[:, span], humidity[:, span], start[span])
        for span in spans(len(start), _COLUMNS_AT_ONCE)
    ]
    return np.concatenate(pieces).reshape(shape)


def lowest_above(levels: np.ndarray, ground: np.ndarray) -> np.ndarray:
    """Return the index of the lowest of the falling pressure `levels` that is not below the ground."""
    return np.searchsorted(-np.asarray(levels), -ground).clip(max=len(levels) - 1)


def _cape(levels: np.ndarray, temperature: np.ndarray, humidity: np.ndarray, start: np.ndarray) -> np.ndarray:
    columns, heights = np.arange(len(start)), -np.log(levels)
    environment = _virtual(temperature, _mixing_ratio(humidity))
    origin = levels[start], temperature[start, columns].astype(float), humidity[start, columns].astype(float)
    parcel = np.minimum(_condensation_temperature(*origin), origin[1])
    height = np.minimum(heights[start] - np.log(parcel / origin[1]) / KAPPA, heights[-1])
    step, total = (heights[-1] - height) / _ASCENT_STEPS, np.zeros(len(start))
    for _ in range(_ASCENT_STEPS):  # by the midpoint rule, for both the ascent and the integral
        middle = height + step / 2
        halfway = parcel + step / 2 * _moist_slope(parcel, _saturated(height, parcel))
        ratio = _saturated(middle, halfway)
        below = (np.searchsorted(heights, middle) - 1).clip(0, len(levels) - 2)
        share = (middle - heights[below]) / np.diff(heights)[below]
        around = (1 - share) * environment[below, columns] + share * environment[below + 1, columns]
        total += step * np.maximum(_virtual(halfway, ratio) - around, 0)
        parcel, height = parcel + step * _moist_slope(halfway, ratio), height + step
    return DRY_GAS_CONSTANT * total


def _moist_slope(temperature: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """Return dT / d(-ln p) along the pseudo-adiabat."""
    damping = HEAT_CAPACITY + LATENT_HEAT**2 * ratio * EPSILON / (DRY_GAS_CONSTANT * temperature**2)
    return -(DRY_GAS_CONSTANT * temperature + LATENT_HEAT * ratio) / damping


def _saturated(height: np.ndarray, temperature: np.ndarray) -> np.ndarray:
    vapour = saturation_pressure(temperature)
    return EPSILON * vapour / (np.exp(-height) - vapour)


def _condensation_temperature(pressure: Pressure, temperature: np.ndarray, humidity: np.ndarray) -> np.ndarray:
    dew = dew_point(pressure, humidity)
    return 56 + 1 / (1 / (dew - 56) + np.log(temperature / dew) / 800)


def _mixing_ratio(humidity: np.ndarray) -> np.ndarray:
    return np.maximum(humidity, _DRIEST) / (1 - humidity)


def _virtual(temperature: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    return temperature * (ratio + EPSILON) / (EPSILON * (1 + ratio))
