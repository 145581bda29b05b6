"""The spellings of units, and values that no weather has."""

import itertools
import subprocess
import sys

import cf_units
import numpy as np
import pytest
from helpers import day_numbers, fields, source

from hpcml import InputError
from hpcml.data.quantities import units

JUNE = day_numbers("2001-06-01", "2001-06-04")
NAMES = {
    "m": "m mm cm km meter metres millimeters millimetre kilometer inch inches in ft feet nmile micron dam",
    "s": "s sec second seconds min minute h hr hour hours d day days week",
    "kg": "kg g gram grams kilogram kilograms mg tonne",
    "Pa": "Pa hPa kPa pascal Pascals PASCAL hectopascals bar mbar millibar millibars atm mmHg inHg",
    "J": "J kJ MJ joule Joules",
    "W": "W mW kW watt Watts",
    "K": "K kelvin Kelvin kelvins degK deg_K degrees_K degreeK degC deg_C degree_C degrees_C degreesC DegC celsius "
    "Celsius degree_Celsius degrees_Celsius °C ℃ degF degrees_F fahrenheit degree_fahrenheit °F degR",
    "1": "1 % ppm ppmv 1e-3 0.01",
    "m s-1": "knot knots kt kts",
}
QUOTIENTS = ["{}/{}", "{} / {}", "{} {}-1", "{}.{}-1", "{} {}^-1", "{}*{}**-1", "{} per {}", "{}/(3 {})", "{} (6 {})-1"]
FLUXES = ["{} m-2 {}-1", "{}/m2/{}", "{}/m^2/{}", "{} m**-2 {}**-1", "{}.m-2.{}-1", "{}/(m2 {})", "{}/m²/{}"]


def generated():
    for base, names in NAMES.items():
        for name, form in itertools.product(names.split(), ["{}", "0.1 {}", "1e-2 {}", "10 {}"]):
            # UDUNITS drops the zero of a scaled degC, by which archives mean tenths of a degree.
            if form == "{}" or cf_units.Unit(name).convert(0.0, base) == 0:
                yield form.format(name), base
    for top, bottom, forms in [
        ("m", "s", QUOTIENTS),
        ("Pa", "s", QUOTIENTS),
        ("K", "m", QUOTIENTS[:7]),
        ("kg", "s", FLUXES),
    ]:
        for form, *names in itertools.product(forms, NAMES[top].split(), NAMES[bottom].split()):
            yield form.format(*names), forms[0].format(top, bottom)
    yield from [
        ("K @ 273.15", "K"),
        ("percent", "1"),
        ("m+2 s-2", "J/kg"),
        ("10^-3 m", "m"),
        ("mm/10", "m"),
        ("kg-m-2", "g/cm2"),
    ]


def test_generated_spellings_convert_as_in_udunits():
    spellings, values, wrong = list(generated()), np.array([0.0, 20.0]), []
    for spelling, target in spellings:
        factor, offset = units.conversion(spelling, target) or (np.nan, np.nan)
        expected = cf_units.Unit(spelling).convert(values, cf_units.Unit(target))
        wrong += [spelling] * (not np.allclose(values * factor + offset, expected, rtol=1e-6, atol=0))
    assert (wrong, len(spellings) > 5000) == ([], True)


@pytest.mark.parametrize(
    ("spellings", "target", "twenty"),
    [
        ("degrees C|deg C|degrees Celsius|Deg. C|DEGREES C|degree centigrade|C|oC|º C|[°C]|Celcius", "K", 293.15),
        ("Grad C|Grad Celsius|grados C|degrés Celsius", "K", 293.15),
        ("deg K|degrees K|Degrees Kelvin|KELVIN|k|°K", "degC", -253.15),
        ("degrees F|deg F|F|Degrees Fahrenheit", "degC", -20 / 3),
        ("0.1 degrees C|tenths of degrees C|0.1°C|degC/10|0.1 C", "K", 275.15),
        ("degrees C/km|deg C per km|K km-1", "K/m", 0.02),
        ("mb|millibars|MB|HPA|hpa|hectoPascals|Hectopascal", "Pa", 2000),
        ("Pascal/s|Pascals/sec|Pa s**-1|Pas-1|Pa s^{-1}|Pa s⁻¹", "hPa/h", 720),
        ("ms-1|m/sec|M/S|meters per second|m s^(-1)", "km/h", 72),
        ("Wm-2|W/m^2|W m{-2}|watts per square meter|W/m**2|W·m⁻²", "W m-2", 20),
        ("gpm|geopotential metres|m of water equivalent|m w.e.", "m", 20),
        ("(0 - 1)|0-1|fraction|kg kg**-1|kgkg-1|-", "%", 2000),
    ],
)
def test_spellings_of_archives(spellings, target, twenty):
    for spelling in spellings.split("|"):
        factor, offset = units.conversion(spelling, target)
        assert 20 * factor + offset == pytest.approx(twenty), spelling


@pytest.mark.parametrize(
    ("spellings", "factor", "is_amount"),
    [
        ("mm/3hr|mm/3h|mm per 3 hours|mm 3h-1|mm (3 h)-1|kg m-2 3hr-1|mm/3-hour|kg/m^2/3hr|mm 3hr^-1", 8, False),
        ("mm/24h|mm/day|MM/DAY|mm d-1|mmday-1|millimeters per day|l/m2/day", 1, False),
        ("kgm-2s-1|kg/m2s|Kg/m^2/s|mm H2O/s|kg m-2 sec-1", 86400, False),
        ("0.1 mm|0.1mm|tenths of mm|mm/10|1/10 mm|0.1 kg/m^2", 0.1, True),
        ("hundredths of an inch|0.01 in", 0.254, True),
    ],
)
def test_spellings_of_rain(spellings, factor, is_amount):
    for spelling in spellings.split("|"):
        assert units.rain_factor(spelling, "") == (pytest.approx(factor), is_amount), spelling


@pytest.mark.parametrize(
    "spelling",
    ["degrees", "K Grad", "K degrees", "degrees_north K", "degC*10", "", "(K", "K)(", "K/", "0 K", "9^999 K", "K, 2 m"],
)
def test_what_is_no_temperature_or_may_mean_two_things_does_not_convert(spelling):
    assert units.conversion(spelling, "K") is None


def test_usual_files_are_read_without_loading_pint():
    check = (
        "import sys; from hpcml.data.quantities import kinds, possible\n"
        "usual = dict(t2m='K', tg='Celsius', msl='Pa', sp='hPa', u10='m s**-1', tp='m', pr='kg m-2 s-1', hurs='%',"
        " huss='kg kg**-1', tcw='kg m**-2', cape='J kg**-1', tcc='(0 - 1)')\n"
        "assert sum(bool(possible.bounds(name, {'units': text}, None)) for name, text in usual.items()) == 10\n"
        "assert 'pint' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def weather(name, units, mean, spread=1, **attributes):
    data = fields(name=name, units=units, freq="D", lat=range(8), lon=range(8), **attributes)
    data[name].values = (mean + spread * data[name].values).astype("f4")
    return data


@pytest.mark.parametrize(
    ("name", "said", "mean", "meant"),
    [
        ("tas", "K", 3, "degC"),
        ("tmax", "degrees C", 290, "K"),
        ("tx", "degC", 80, "degF"),
        ("psl", "Pa", 1013, "hPa"),
        ("sp", "hPa", 95000, "Pa"),
        ("huss", "kg/kg", 8, "g/kg"),
        ("hurs", "1", 70, "%"),
        ("pr", "kg m-2 s-1", 3, "mm/day"),
        ("rr", "m", 3, "mm"),
    ],
)
def test_impossible_values_are_refused_with_units_that_mend_them(tmp_path, name, said, mean, meant):
    data = weather(name, said, mean)
    with pytest.raises(InputError, match=f'on 2001-06-01, which is no possible.*"{name}" = "{meant}"'):
        source(tmp_path, data, variables=[name]).read(JUNE)
    found = source(tmp_path, data, variables=[name], units={name: meant}).read(JUNE)
    np.testing.assert_array_equal(found[:, 0], data[name])


def test_anomalies_are_taken_as_they_are(tmp_path):
    described, silent = weather("precip", "mm", -3, long_name="Precipitation anomaly"), weather("tas", "K", -1)
    found = source(tmp_path, described, silent, variables=["precip", "tas"], kind={"tas": "other"}).read(JUNE)
    np.testing.assert_array_equal(found, np.stack([described.precip, silent.tas], axis=1))


def test_one_impossible_hour_is_refused_until_valid_leaves_it_out(tmp_path):
    data = fields(name="t2m")
    data["t2m"] += 280
    data["t2m"][30] = 0
    with pytest.raises(InputError, match=r"is 0 K on 2001-06-02.*valid = "):
        source(tmp_path, data, variables=["t2m"]).read(JUNE)
    found = source(tmp_path, data, variables=["t2m"], valid={"t2m": [200, 330]}).read(JUNE)
    assert np.isnan(found[:, 0, 0, 0]).tolist() == [False, True, False, False]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("name", "units", "mean", "marks", "values"),
    [
        ("tmax", "degC", 5, [9999.9, -99.99, -99, 999.9], [-60, 50]),
        ("x", "degC", 5, [9999.9, -99.99, -99, 999.9], [99.9]),
        ("tmax", "degF", 50, [9999.9, -99.99, -99, 999.9], [99.9]),
        ("tmax", "0.1 degC", 50, [9999], [-99]),
        ("tmax", "", 5, [9999.9, -99.99], [99.9]),
        ("temp", "degC", 5, [999, 99.9], [50]),
        ("temperature", "degF", 50, [999], [99.9]),
        ("temperature", "", 5, [9999.9, -99.99], [99.9]),
        ("temp", "", 5, [9999.9, -99.99], []),
        ("potential_temperature", "K", 300, [9999], [999]),
        ("ws", "m/s", 5, [9999, 999.9], [60]),
        ("humidity", "%", 50, [999], [99.9]),
        ("pressure", "hPa", 1000, [9999.9], [999.9]),
        ("slp", "hPa", 1010, [9999.9], [999.9, 999]),
        ("prcp", "inch", 0, [99.99], [9.99]),
        ("z", "m", 5500, [], [9999.9, 999.9, -99]),
    ],
)
def test_marks_are_gaps_only_where_they_are_no_weather(tmp_path, name, units, mean, marks, values, is_packed):
    for number, value in enumerate([*marks, *values]):
        data = weather(name, units, mean)
        data[name][1] = value
        data[name].encoding = {"dtype": "i4", "scale_factor": np.float32(0.01), "_FillValue": -1} if is_packed else {}
        found = source(tmp_path, data, variables=[name]).read(JUNE)[1]
        np.testing.assert_allclose(
            found, np.nan if number < len(marks) else value * (25.4 if units == "inch" else 1), 1e-6
        )


def test_valid_that_takes_all_of_a_cells_days_is_refused(tmp_path):
    data = weather("t2m", "K", 280, days=40)
    data["t2m"][:, 0] = np.nan  # the sea
    assert "t2m" in source(tmp_path, data, variables=["t2m"], valid={"t2m": [270, 300]}).always_missing
    data["t2m"][:, 4, 4] = 260
    with pytest.raises(InputError, match=r"leaves 1 of the 64 cells of 't2m'.*260 to 260 K"):
        source(tmp_path, data, variables=["t2m"], valid={"t2m": [270, 300]}).read(JUNE)
