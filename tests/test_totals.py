"""What a variable is: rain, a total of some time, a running total or an extreme."""

import re
import tomllib

import numpy as np
import pandas as pd
import pytest
from helpers import day_numbers, fields, source

from hpcml import InputError
from hpcml.data.predictors.new_files import NewFiles
from hpcml.data.quantities import units
from hpcml.experiment.sections import Predictors, Reading
from hpcml.tasks.ladder.data.rain import Rain

DAYS = day_numbers("2001-06-01", "2001-06-30")
SHOWERS = np.random.default_rng(0).gamma(0.3, 1, (30, 24, 3, 4)) * (np.arange(30) % 3 > 0)[:, None, None, None]


def hourly(values, name="tp", units="mm", **attributes):
    """From days x hours x rows x columns, stamped at each hour's end."""
    data = fields("2001-06-01 01:00", len(values), name=name, units=units, **attributes)
    data[name].values = values.reshape(-1, 3, 4)
    return data


def read(folder, *datasets, **settings):
    return source(folder, *datasets, variables=list(datasets[0])[:1], **settings).read(DAYS)[:, 0]


def remedies(folder, data, message, **settings):
    """The settings that the refusal offers."""
    with pytest.raises(InputError, match=message) as refusal:
        read(folder, data, **settings)
    return [tomllib.loads(text) for text in re.findall(r"\w+ = \{.*?\}", str(refusal.value))]


def with_bounds(data, starts):
    data["bounds"] = ("time", "end"), np.column_stack([starts, data.time])
    data.time.attrs["bounds"], data.time.encoding["units"] = "bounds", "hours since 2000-01-01"
    return data


@pytest.mark.parametrize(
    ("name", "given", "title", "is_rain"),
    [
        ("ppt", "mm", "", True),
        ("APCP", "kg/m^2", "", True),
        ("PRECT", "m/s", "", True),
        ("PRECTOTCORR", "kg m-2 s-1", "", True),
        ("precipitationCal", "mm/hr", "", True),
        ("Rainf", "kg m-2 s-1", "", True),
        ("TOT_PREC", "kg m-2", "", True),
        ("Band1", "mm", "Quality-controlled rainfall", True),
        ("RS", "mm", "Daily precipitation height", True),
        ("pr", "mm", "Bias-corrected precipitation", True),
        ("ppt", "mm", "Daily precipitation; days end at 12 UTC", True),
        ("HQprecipitation", "mm", "High Quality precipitation from all available MW sources", True),
        ("IRprecipitation", "mm/hr", "", True),
        ("wet", "", "Number of days with precipitation", False),
        ("pr_wtr", "kg/m^2", "Precipitable Water for entire atmosphere", False),
        ("tcrw", "kg m**-2", "Total column rain water", False),
        ("randomError", "mm/hr", "Random error of precipitation", False),
        ("probabilityLiquidPrecipitation", "percent", "", False),
        ("pre", "hPa", "", False),
        ("hgt", "m", "Terrain", False),
        ("ssro", "mm", "Drainage", False),
        ("pme", "mm/day", "Precipitation minus evaporation", False),
    ],
)
def test_rain_is_known_by_all_that_a_file_says(name, given, title, is_rain):
    assert units.is_rain(name, {"units": given, "long_name": title}) == is_rain


@pytest.mark.parametrize(
    ("name", "given", "attributes"),
    [
        ("APCP", "kg/m^2", {"long_name": "Precipitation hourly total"}),
        ("unknown", "kg m**-2", {"GRIB_name": "Total Precipitation", "GRIB_stepType": "accum"}),
        ("EVP", "kg/m^2", {"long_name": "Total evapotranspiration"}),
        ("x", "kg m-2", {"standard_name": "snowfall_amount"}),
        ("surface_solar_radiation_downwards", "J m**-2", {}),
        ("ssrd", "MJ/m2", {}),
    ],
)
def test_hourly_totals_are_summed(tmp_path, name, given, attributes):
    np.testing.assert_allclose(read(tmp_path, hourly(SHOWERS, name, given, **attributes)), SHOWERS.sum(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "given", "title"),
    [
        ("WEASD", "kg m-2", "Water equivalent of accumulated snow depth"),
        ("x", "m", "Height of the melting layer"),
        ("x", "kg/m^2", "Soil moisture"),
        ("TQV", "kg m-2", ""),
    ],
)
def test_stored_water_and_heights_are_averaged(tmp_path, name, given, title):
    data = hourly(SHOWERS, name, given, long_name=title)
    np.testing.assert_allclose(read(tmp_path, data)[1:], data[name].resample(time="D").mean()[1:-1], rtol=1e-6)


@pytest.mark.parametrize("given", ["mm", "kg m-2", "inches", "0.1 mm"])
def test_an_unclear_depth_is_asked_about(tmp_path, given):
    data = hourly(SHOWERS, "RW", given)
    as_rain, as_total, as_store = remedies(tmp_path, data, "may be a total")
    millimetres = units.rain_factor(given, "")[0]
    np.testing.assert_allclose(read(tmp_path, data, **as_rain), millimetres * SHOWERS.sum(1), rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path, data, **as_total), SHOWERS.sum(1), rtol=1e-6)
    np.testing.assert_array_equal(read(tmp_path, data, **as_store), read(tmp_path, data.rename(RW="tcwv")))


@pytest.mark.parametrize(
    "data",
    [
        hourly(SHOWERS / 1000, "total_precipitation", "m"),
        hourly(SHOWERS),
        hourly(SHOWERS, "APCP", long_name="Precipitation hourly total"),
        hourly(SHOWERS, "precip", long_name="one-hour precipitation total"),
        hourly(SHOWERS, "p01m", long_name="One hour precipitation"),
        hourly(SHOWERS, "precip", long_name="precipitation in the past hour"),
        hourly(SHOWERS, "precip", long_name="precipitation in the last 60 minutes"),
        *(hourly(SHOWERS, name) for name in ("rain_last_hour", "rain_60min", "precip_01H")),
        with_bounds(hourly(SHOWERS, "rain"), pd.date_range("2001-06-01", periods=720, freq="h")),
    ],
)
def test_one_hours_total_every_six_is_refused_with_remedies(tmp_path, data):
    data = data.isel(time=slice(5, None, 6))
    as_rate, as_step = remedies(tmp_path, data, "total of 1 h every 6 h")
    np.testing.assert_allclose(read(tmp_path, data, **as_rate), 6 * SHOWERS[:, 5::6].sum(1), rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path, data, **as_step), SHOWERS[:, 5::6].sum(1), rtol=1e-6)


def test_totals_that_name_their_hours_must_fill_their_step(tmp_path):
    data = hourly(SHOWERS / 1000, "total_precipitation_6hr", "m", short_name="tp")
    np.testing.assert_allclose(read(tmp_path, data.isel(time=slice(5, None, 6))), SHOWERS[:, 5::6].sum(1), rtol=1e-6)
    assert remedies(tmp_path, data, "count hours twice")


@pytest.mark.parametrize(("given", "factor"), [("m", 1000), ("mm", 1)])
@pytest.mark.parametrize(
    ("attributes", "statistic"),
    [({"cell_methods": "valid_time: mean"}, None), ({"cell_methods": "time: mean"}, "sum"), ({}, "mean")],
)
def test_a_daily_mean_of_hourly_totals_is_refused_with_a_remedy(tmp_path, given, factor, attributes, statistic):
    data = fields(days=30, freq="D", name="tp", units=given, **attributes)
    data.tp.values = SHOWERS.mean(1) / factor
    settings = {"statistic": {"tp": statistic}} if statistic else {}
    as_rate, _ = remedies(tmp_path, data, "mean of totals", **settings)
    np.testing.assert_allclose(read(tmp_path, data, **settings, **as_rate), SHOWERS.sum(1), rtol=1e-6)


@pytest.mark.parametrize(("given", "factor"), [("m", 1000), ("mm", 1), ("kg m-2", 1)])
@pytest.mark.parametrize(("every", "day_start"), [(1, 0), (1, 7), (3, -3), (6, 6), (12, 0)])
def test_era5_lands_running_totals_are_differenced(tmp_path, given, factor, every, day_start):
    data = hourly(SHOWERS.cumsum(1) / factor, units=given).isel(time=slice(every - 1, None, every))
    # A file ends before the midnight that closes its last day.
    found = read(
        tmp_path, data.sel(time=slice("2001-06-15")), data.sel(time=slice("2001-06-16", None)), day_start=day_start
    )
    expected = np.roll(SHOWERS.reshape(-1, 3, 4), -day_start, 0).reshape(SHOWERS.shape).sum(1)
    np.testing.assert_allclose(found[1:-1], expected[1:-1], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize("is_running", [False, True])
@pytest.mark.parametrize(
    ("name", "given", "night"), [("ssrd", "J m**-2", 0), ("e", "m", 0.05), ("sshf", "J m**-2", 0.2)]
)
@pytest.mark.parametrize("noon", [0, 6, 12, 18])
def test_totals_with_a_daily_cycle_are_told_from_running_ones(tmp_path, name, given, night, noon, is_running):
    sun = np.cos(2 * np.pi * (np.arange(24) - noon) / 24).clip(0)[:, None, None]
    values = (night - sun if night else sun) * np.random.default_rng(0).uniform(0.5, 1, (30, 1, 3, 4))
    data = hourly(values.cumsum(1) if is_running else values, name, given)
    np.testing.assert_allclose(read(tmp_path, data), values.sum(1), rtol=1e-5)


def test_running_totals_are_found_in_two_days_and_through_the_noise_of_dry_weeks(tmp_path):
    np.testing.assert_allclose(read(tmp_path, hourly(SHOWERS[:2].cumsum(1)))[:2], SHOWERS[:2].sum(1), rtol=1e-6)
    rain = SHOWERS * (np.arange(30) > 20)[:, None, None, None]
    noise = np.random.default_rng(1).normal(0, 1e-4, rain.shape)
    np.testing.assert_allclose(read(tmp_path, hourly(rain.cumsum(1) + noise)), rain.sum(1), atol=1e-3)


def test_era5_lands_midnights_alone_give_the_day_before(tmp_path):
    data = hourly(SHOWERS.cumsum(1) / 1000, units="m").isel(time=slice(23, None, 24))
    *_, since_midnight = remedies(tmp_path, data, "one stamp a day")
    np.testing.assert_allclose(read(tmp_path, data, **since_midnight), SHOWERS.sum(1), rtol=1e-6)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (hourly(SHOWERS.cumsum(1), "rain"), "grows through each UTC day"),
        (hourly(SHOWERS.reshape(-1, 3, 4).cumsum(0).reshape(SHOWERS.shape)), "never falls"),
        (
            with_bounds(
                hourly(SHOWERS.reshape(-1, 3, 4).cumsum(0).reshape(SHOWERS.shape), "rain"),
                pd.to_datetime(["2001-06-01"] * 720),
            ),
            "never falls",
        ),
    ],
)
def test_other_running_totals_are_refused_until_they_are_stated(tmp_path, data, message):
    running, _ = remedies(tmp_path, data, message)
    np.testing.assert_allclose(read(tmp_path, data, **running)[1:], SHOWERS.sum(1)[1:], rtol=1e-6, atol=1e-9)


@pytest.mark.parametrize(
    ("values", "settings", "message"),
    [
        (SHOWERS.reshape(120, 6, 3, 4).cumsum(1).reshape(SHOWERS.shape), {}, "falls only at fixed hours"),
        (np.r_[SHOWERS[:15], SHOWERS[15:].cumsum(1)], {}, "Give files of one kind"),
        (np.r_[SHOWERS[:14].cumsum(1), SHOWERS[14:15], SHOWERS[15:].cumsum(1)], {}, "falls on 2001-06-15"),
        (SHOWERS, {"totals": {"tp": "since-start"}}, "falls on 2001-06-02"),
    ],
)
def test_totals_that_do_not_run_as_one_series_are_refused(tmp_path, values, settings, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, hourly(values), **settings)


@pytest.mark.parametrize(
    ("name", "attributes", "statistic"),
    [
        ("mx2t", {}, "max"),
        ("mn2t", {}, "min"),
        ("x", {"GRIB_stepType": "min"}, "min"),
        ("x", {"cell_methods": "area: mean time: maximum"}, "max"),
        ("tmax", {}, "max"),
        ("temp_max", {}, "max"),
        ("min_temp", {}, "min"),
        ("TN", {}, "min"),
        ("x", {"long_name": "air temperature maximum"}, "max"),
        ("Temperature_maximum_wind", {}, "mean"),
        ("x", {"long_name": "10 min temperature"}, "mean"),
        ("x", {"long_name": "Minimum temperature at 2 metres since previous post-processing"}, "min"),
        ("x", {"long_name": "Temperature at the level of maximum wind"}, "mean"),
    ],
)
def test_hourly_extremes_give_the_days_extreme(tmp_path, name, attributes, statistic):
    values = 280 + SHOWERS
    values[:, 23] = 280  # midnight then counts the same for either day
    found = read(tmp_path, hourly(values, name, "K", **attributes))
    np.testing.assert_allclose(found[1:], getattr(values, statistic)(1)[1:], rtol=1e-6)


def test_sampled_extremes_of_an_hour_are_refused(tmp_path):
    data = hourly(280 + SHOWERS, "mx2t", "K").isel(time=slice(2, None, 3))
    (remedy,) = remedies(tmp_path, data, "cover only the hour")
    np.testing.assert_allclose(read(tmp_path, data, **remedy), 280 + SHOWERS[:, 2::3].max(1), rtol=1e-6)


def test_what_was_stated_for_the_training_files_holds_for_new_ones_like_them(tmp_path):
    settings = {"variables": ["pr"], "units": {"pr": "0.1 mm"}}
    trained = source(tmp_path, hourly(10 * SHOWERS, "pr"), **settings).describe()
    for data, reading, is_noted in (
        (hourly(10 * SHOWERS, "pr"), None, True),
        (hourly(SHOWERS, "pr", "kg m-2"), None, False),
        (hourly(SHOWERS, "pr"), Reading(units={"pr": "mm"}), False),
    ):
        data.to_netcdf(tmp_path / "new.nc")
        found = NewFiles([tmp_path / "new.nc"], trained, Predictors(files="unused", **settings), {}, reading)
        np.testing.assert_allclose(found.read(DAYS)[:, 0], SHOWERS.sum(1), rtol=1e-6)
        assert ("As in training" in str(found.notes)) == is_noted


def test_the_ladder_knows_what_time_its_totals_cover(tmp_path):
    def rain(data):
        data.to_netcdf(tmp_path / "rain.nc")
        return Rain([tmp_path / "rain.nc"], list(data)[:1], None)

    sampled = rain(hourly(SHOWERS / 1000, "total_precipitation", "m").isel(time=slice(5, None, 6)))
    np.testing.assert_allclose(sampled.read(np.arange(4, 8)), SHOWERS[1, 5::6], rtol=1e-6, atol=1e-12)
    stamps = pd.date_range("2001-06-01 01:00", periods=24, freq="h")
    begun = rain(with_bounds(hourly(SHOWERS[1:2], "rain"), stamps[np.r_[0, :23]]))
    np.testing.assert_allclose(begun.read(np.arange(23)), SHOWERS[1, 1:], rtol=1e-6, atol=1e-12)
    with pytest.raises(InputError, match="over what time"):
        rain(hourly(SHOWERS).isel(time=slice(5, None, 6)))
    with pytest.raises(InputError, match="hardly ever falls"):
        rain(hourly(SHOWERS.cumsum(1) / 1000, units="m"))


@pytest.mark.parametrize("title", ["Total precipitation", "six-hour rain", "rain on a 5 minute grid", "2.5 min rain"])
def test_ordinary_six_hour_totals_are_summed(tmp_path, title):
    data = hourly(SHOWERS, "precip", long_name=title).isel(time=slice(5, None, 6))
    np.testing.assert_allclose(read(tmp_path, data), SHOWERS[:, 5::6].sum(1), rtol=1e-6)


def daily_rain(name, given, **attributes):
    data = fields(days=30, freq="D", name=name, units=given, **attributes)
    data[name].values = SHOWERS.sum(1)
    return data


@pytest.mark.parametrize("title", ["Total precipitation", "Daily mean total precipitation"])
def test_era5s_rain_in_mm_with_one_stamp_a_day_is_asked_about(tmp_path, title):
    data = daily_rain("tp", "mm", long_name=title)
    as_step, as_rate, since_midnight = remedies(tmp_path, data, "one stamp a day")
    np.testing.assert_allclose(read(tmp_path, data, **as_step), SHOWERS.sum(1), rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path, data, **as_rate), 24 * SHOWERS.sum(1), rtol=1e-6)
    np.testing.assert_allclose(read(tmp_path, data, **since_midnight)[:-1], SHOWERS.sum(1)[1:], rtol=1e-6)


@pytest.mark.parametrize(
    "data",
    [
        daily_rain("tp", "mm", cell_methods="time: sum"),
        daily_rain("tp", "mm", long_name="Daily total precipitation"),
        daily_rain("tp", "mm/day"),
        daily_rain("precip", "mm", long_name="Total precipitation"),
        with_bounds(daily_rain("tp", "mm"), pd.date_range("2001-06-02", periods=30)),
    ],
)
def test_a_daily_total_that_says_so_needs_no_setting(tmp_path, data):
    np.testing.assert_allclose(read(tmp_path, data), SHOWERS.sum(1), rtol=1e-6)


def test_a_running_total_in_the_units_of_a_rate_is_refused(tmp_path):
    data = hourly(SHOWERS.cumsum(1), units="mm/h")
    as_amount, as_rate = remedies(tmp_path, data, "is a rate")
    np.testing.assert_allclose(read(tmp_path, data, **as_amount), SHOWERS.sum(1), rtol=1e-6, atol=1e-9)
    expected = data.tp.resample(time="D").sum()[1:-1]
    np.testing.assert_allclose(read(tmp_path, data, **as_rate)[1:], expected, rtol=1e-6)
