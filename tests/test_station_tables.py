"""Synthetic station tables in the layouts of archives and spreadsheets."""

import gzip
import zipfile

import numpy as np
import pandas as pd
import pytest
from helpers import day_numbers

import hpcml
from hpcml import InputError
from hpcml.data.files import netcdf
from hpcml.data.series.daily import open_variables
from hpcml.experiment.sections import GriddedInput

JUNE = day_numbers("2001-06-01", "2001-06-03")
NAN = np.nan
HEAD = "date,station,lat,lon"


@pytest.fixture
def folder(tmp_path):
    def write(name, *lines, encoding="utf-8"):
        (tmp_path / name).write_text("\n".join(lines) + "\n", encoding)
        return tmp_path / name

    return write


def daily(path, name):
    return open_variables(netcdf.find_files([str(path)]), [name], GriddedInput(), 0)[name]


def written(path, name):
    """The values of one station and their units, before any conversion."""
    with netcdf.open_file(path) as dataset:
        return pytest.approx(dataset[name].values.ravel().tolist(), nan_ok=True), dataset[name].units


def rows(*cells, station="A,50.5,7.5"):
    return [f"2001-06-{day:02d},{station},{cell}" for day, cell in enumerate(cells, start=1)]


def ids(variable):
    return variable.places.labels["station_id"].tolist()


@pytest.mark.parametrize(
    ("lines", "units"),
    [
        ([f"{HEAD},v [0.1 mm]", *rows(1, 2)], "0.1 mm"),
        ([f'{HEAD},"v (0,1 MM)"', *rows(1, 2)], "0.1 mm"),
        ([f"{HEAD},v [1/10 \u00baC]", *rows(1, 2)], "1/10 degC"),
        ([f"{HEAD},v (degrees  Celsius)", *rows(1, 2)], "degC"),
        ([f"{HEAD},v [HPA]", *rows(1, 2)], "hPa"),
        ([f"{HEAD},v (kg/(m2 s))", *rows(1, 2)], "kg/(m2 s)"),
        ([f'{HEAD},"v', '[m s-1]"', *rows(1, 2)], "m s-1"),
        (["# units: 0,1 mm", f"{HEAD},v", *rows(1, 2)], "0.1 mm"),
        ([f"{HEAD},v", "UTC,,deg,deg,[0.1 \u00b0C]", *rows(1, 2)], "0.1 degC"),
        ([f"{HEAD},v", *rows("1.0 mm", "2mm")], "mm"),
        ([f"{HEAD},v [degC]", *rows("1 \u00b0C", "2")], "degC"),
        ([f"{HEAD},v [K]", *rows("1e0", "0.2E+1")], "K"),
    ],
)
def test_units_arrive_whole(folder, lines, units):
    assert written(folder("a.csv", *lines), "v") == ([1, 2], units)


@pytest.mark.parametrize(
    ("header", "cells", "message"),
    [
        ("v [mm]", ("1 mm", "2 in"), r"line 3: v \[mm\] = '2 in' is no number in the column's units, 'mm'"),
        ("v", ("1 mm", "2 cm"), "line 3: v = '2 cm'"),
        ("v", ("1", "2 s"), "line 3: v = '2 s' is no number"),
        ("v", ("dry", "wet"), "line 2: v = 'dry' is no number"),
        ("v", ('",,7,0700"', '",,7"'), "line 2: v = ',,7,0700' is no number"),
        ("v,v", ("1,2", "3,4"), "two columns are named 'v'"),
    ],
)
def test_a_bad_column_is_refused_only_when_it_is_asked_for(folder, header, cells, message):
    path = folder("a.csv", f"{HEAD},pr [mm],{header}", *rows(*(f"5,{cell}" for cell in cells)))
    assert written(path, "pr") == ([5, 5], "mm")
    assert "refused, v" in str(hpcml.inspect(path))
    with pytest.raises(InputError, match=message):
        daily(path, "v")


def test_rows_that_differ_only_in_another_column(folder):
    path = folder("a.csv", f"{HEAD},pr [mm],source,time", *rows("5,1,early", "6,1,late"))
    assert written(path, "pr") == ([5, 6], "mm")
    path = folder("b.csv", f"{HEAD},pr [mm],source", *rows("5,1", "6,1"), *rows("5,2"))
    assert written(path, "pr") == ([5, 6], "mm")


@pytest.mark.parametrize(
    "stamp",
    [
        *("2001-06-0{} 00:00:00+01:00", "2001-06-0{}T00:00:00.000+1000", "2001-06-0{} 00:00 UTC+2"),
        *("2001-06-0{}T09:00+10:00", "2001-06-0{} 20:00-06", "2001-06-0{} 24:00", "0{}.06.01", "0{}-JUN-01"),
    ],
)
def test_daily_values_stay_on_their_date(folder, stamp):
    path = folder("a.csv", f"{HEAD},pr [mm]", *(f"{stamp.format(day)},A,50,7,{day}" for day in (1, 2, 3)))
    assert daily(path, "pr").read(JUNE).ravel().tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("date,time", lambda time: f"{time:%Y%m%d},{100 * time.hour}"),
        ("year,month,day,hour", lambda time: f"{time.year},{time.month},{time.day},{time.hour}"),
        ("date,time", lambda time: f"{time:%F},{time:%F %H:%M}"),
        ("date", lambda time: f"{time:%F} {100 * time.hour}"),
        ("time", lambda time: time.tz_localize("UTC").tz_convert("Etc/GMT-2").isoformat()),
    ],
)
def test_hourly_values(folder, header, spell):
    times = pd.date_range("2001-06-01", periods=72, freq="h")
    path = folder("a.csv", f"{header},lat,lon,t [degC]", *(f"{spell(t)},50,7,{t.day + t.hour}" for t in times))
    assert daily(path, "t").read(JUNE).ravel().tolist() == [12.5, 13.5, 14.5]


@pytest.mark.parametrize(
    ("lat", "lon"),
    [
        ("+50:30:36", "-000:15:00"),
        ("50\u00b030'36\"N", "0\u00b015\u2032 W"),
        ("N 50 30.6", "W0 15"),
        ("50-30-36N", "0.25 W"),
        ("50,51", "\u22120,25\u00b0"),
    ],
)
def test_positions(folder, lat, lon):
    found = daily(folder("a.csv", "date;lat;lon;t", f"2001-06-01;{lat};{lon};1"), "t")
    assert [*found.grid.lat, *found.grid.lon] == pytest.approx([50.51, -0.25])


def test_a_header_may_give_the_hemisphere_and_one_row_the_position(folder):
    found = daily(folder("a.csv", "date,id,lat,lon [deg W],t", "2001-06-01,A,,,1", "2001-06-02,A,40,3,2"), "t")
    assert (found.grid.lon.tolist(), found.read(JUNE[:2]).ravel().tolist()) == ([-3], [1, 2])


@pytest.mark.parametrize("lat", ["50:75:00", "50.5 30", "50 E", "north"])
def test_what_is_no_latitude(folder, lat):
    with pytest.raises(InputError, match=f"line 2: lat = '{lat}' is no latitude"):
        daily(folder("a.csv", "date,lat,lon,t", f"2001-06-01,{lat},7,1"), "t")


def test_a_long_table_takes_its_positions_from_a_list(folder):
    listed = ["id,name,lat,lon", "01766,Rain,51,7", "9,Unplaced,,", "8,Comma, too many,1,1", "44,South,50,7"]
    folder("stations.csv", *listed)
    for labels in (("1766", "44.0"), ("RAIN", "south")):
        cells = [f"2001-06-0{day},{label},{day + n}" for day in (1, 2, 3) for n, label in enumerate(labels)]
        found = daily(folder("a.csv", "date,station,rain [mm]", *cells), "rain")
        assert (ids(found), found.read(JUNE).T.tolist()) == (["44", "01766"], [[2, 3, 4], [1, 2, 3]])
    path = folder("a.csv", "date,station,pr [mm]", "2001-06-01,44,1", "2001-06-01,45,2")
    with pytest.raises(InputError, match=r"line 3: '45' is no station in .*stations\.csv\. Add it there"):
        daily(path, "pr")
    folder("stations.csv", *listed, "45,New,52,7")
    assert daily(path, "pr").grid.lat.tolist() == [50, 52]


def test_a_wide_table_skips_notes_and_no_unlisted_numbers(folder):
    folder("stations.csv", "station,lat,lon", "01766,51,7", "B (old),50,7")
    path = folder("pr.csv", "date,year,1766 [mm],B (old),note", "2001-06-01,2001,1,2,fine")
    folder("tmax.csv", "date,1766,C", "2001-06-01,1,2e1")
    found = daily(path.parent / "*.csv", "pr")
    assert (ids(found), found.read(JUNE[:1]).tolist()) == (["B (old)", "01766"], [[2, 1]])
    with pytest.raises(InputError, match="'C' is no station in"):
        daily(path.parent / "*.csv", "tmax")


@pytest.mark.parametrize("one_file", [True, False])
def test_an_id_that_lost_its_zero_is_the_same_station(folder, one_file):
    early = ["2001-06-01,01766,51,7,1", "2001-06-01,007,40,7,7", "2001-06-01,900,30,7,9"]
    late = ["2001-06-02,1766,51.001,7,2", "2001-06-02,7,45,7,8"]
    path = folder("a.csv", f"{HEAD},t", *early, *late * one_file)
    folder("b.csv", f"{HEAD},t", *late)
    found = daily(path if one_file else path.parent / "*", "t")
    assert ids(found) == ["900", "007", "7", "01766"]
    np.testing.assert_array_equal(found.read(JUNE[:2]), [[9, 7, NAN, 1], [NAN, NAN, 8, 2]])


GHCN = "XXC00000001"
RECORDS = [(1, "PRCP", 25, ""), (1, "TMAX", -12, ""), (2, "PRCP", 900, "G"), (3, "PRCP", 0, ""), (3, "TMAX", 301, "")]


def ghcn_by_station(folder, *header):
    lines = [f"{GHCN},2001060{day},{element},{value},,{flag},7,0700" for day, element, value, flag in RECORDS]
    return folder("a.csv", *header, *lines)


def ghcn_with_header(folder):
    return ghcn_by_station(folder, "ID,DATE,ELEMENT,DATA_VALUE,M_FLAG,Q_FLAG,S_FLAG,OBS_TIME")


def ghcn_compressed(folder):
    plain = ghcn_by_station(folder)
    plain.with_suffix(".csv.gz").write_bytes(gzip.compress(plain.read_bytes()))
    return plain.with_suffix(".csv.gz")


def ghcn_dly(folder):
    cells = {(day, element): f"{value:5} {flag:1}7" for day, element, value, flag in RECORDS}
    months = {name: "".join(cells.get((day, name), "-9999   ") for day in range(1, 32)) for name in ("PRCP", "TMAX")}
    return folder("a.dly", *(f"{GHCN}200106{name}{month}" for name, month in months.items()))


def ghcn_access(folder):
    head = '"STATION","DATE","LATITUDE","LONGITUDE","NAME","PRCP","PRCP_ATTRIBUTES","TMAX","TMAX_ATTRIBUTES"'
    cells = ['"   25",",,7,0700","  -12",",,7"', '"  900",",G,7,0700",,', '"    0","T,,7,0700","  301",",,7"']
    lines = [f'"{GHCN}","2001-06-0{n}","50.5","-7.25","SYNTHETIC, XX",{cell}' for n, cell in enumerate(cells, 1)]
    return folder("a.csv", head, *lines)


@pytest.mark.parametrize("write", [ghcn_by_station, ghcn_with_header, ghcn_compressed, ghcn_dly, ghcn_access])
def test_ghcn_daily(folder, write):
    folder("ghcnd-stations.txt", f"{GHCN}  50.5000   -7.2500  100.0    {'SYNTHETIC':30}     HCN 12345")
    path = write(folder)
    assert written(path, "PRCP") == ([25, NAN, 0], "0.1 mm")
    assert written(path, "TMAX") == ([-12, NAN, 301], "0.1 degC")
    found = daily(path, "TMAX")
    assert (ids(found), found.grid.lon.tolist(), found.days.tolist()) == ([GHCN], [-7.25], JUNE.tolist())


def test_an_order_of_ghcn_daily_has_no_units_of_its_own(folder):
    path = folder("a.csv", '"STATION","DATE","LAT","LON","TMAX"', f'"{GHCN}","2001-06-01","50","7","75"')
    assert written(path, "TMAX") == ([75], "")


@pytest.mark.parametrize("has_id", [True, False])
@pytest.mark.parametrize("degree", ["&#176;", "\u00b0"])
def test_ecad(folder, tmp_path, has_id, degree):
    listed = ["SYNTHETIC, in ECA&D's layout", "", "STAID,STANAME   ,CN,      LAT,       LON,HGHT", ""]
    folder("stations.txt", *listed, "   11,NORTH     ,XX,+50:30:00,-000:27:00, 100")
    top = ['"SYNTHETIC" series', f"24-28 TX   : highest in a day in 0.1 {degree}C", "Of NORTH (STAID: 11)", ""]
    lines = ["STAID, SOUID,    DATE,   TX, Q_TX"]
    lines += [f"   11,   10{n},2001060{n},{cell}" for n, cell in enumerate(["  215,0", "  480,1", "-9999,9"], 1)]
    path = folder("TX_STAID000011.txt", *top, *(line[0 if has_id else 6 :] for line in lines), encoding="latin-1")
    assert written(path, "TX") == ([215, NAN, NAN], "0.1 degC")
    folder("elements.txt", "ELEID,DESC,UNIT", "TX1,synthetic,0.1 C")
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for member in tmp_path.glob("*.txt"):
            archive.write(member, member.name)
    found = daily(tmp_path / "all.zip", "TX")
    assert (ids(found), [*found.grid.lat, *found.grid.lon]) == (["11"], pytest.approx([50.5, -0.45]))


def test_gsod(folder):
    cells = ["50.0,010.2,0.50,G,000000", "9999.9,999.9,99.99, ,000000", "32.0,958.0,0.00,I,010000"]
    path = folder("a.csv", f"{HEAD},TEMP,STP,PRCP,PRCP_ATTRIBUTES,FRSHTT", *rows(*cells))
    assert written(path, "TEMP") == ([50, NAN, 32], "degF")
    assert written(path, "STP") == ([1010.2, NAN, 958], "hPa")
    np.testing.assert_allclose(daily(path, "PRCP").read(JUNE).ravel(), [12.7, NAN, NAN])


def test_dwd(folder):
    head = "Stations_id;Stationshoehe;Geogr.Breite;Geogr.Laenge;von_datum;bis_datum;Stationsname"
    folder("Metadaten_Geographie_00044.txt", head, " 44;9;52.9;8.2;1950;1990;Synthetic", " 44;9;52.91;8.2;1991;;S")
    lines = [f"   44;2001060{day};  3;{rain};eor" for day, rain in enumerate(["  1.5", "-999", "  0.0"], 1)]
    found = daily(folder("produkt_klima_tag_00044.txt", "STATIONS_ID;MESS_DATUM;QN_4; RSK;eor", *lines), "RSK")
    assert (found.units, found.grid.lon.tolist()) == ("mm day-1", pytest.approx([8.2]))
    np.testing.assert_array_equal(found.read(JUNE).ravel(), [1.5, NAN, 0])


def test_a_row_for_each_variable_with_its_units(folder):
    path = folder("a.csv", f"{HEAD},variable,value,unit", *rows("pr,1,mm", "pr,2,mm"), *rows("t,3,K", "t,4,degC"))
    assert written(path, "pr") == ([1, 2], "mm")
    with pytest.raises(InputError, match="'t' is in both 'K' and 'degC'"):
        daily(path, "t")


@pytest.mark.parametrize(
    ("header", "spell"),
    [
        ("code", lambda station, day: day % 2),
        ("code", lambda station, day: 0),
        ("id", lambda station, day: 3 * station + day),
        ("id", lambda station, day: day),
        ("parameter,value", lambda station, day: f"{'ab'[day % 2]},3"),
        ("Q_FLAG", lambda station, day: "V"),
        ("minutes", lambda station, day: day),
    ],
)
def test_columns_that_nobody_asked_for_change_nothing(folder, header, spell):
    lines = [
        f"2001-06-0{day},{name},{50 + station},7,{day + station},{spell(station, day)}"
        for station, name in enumerate("AB")
        for day in (1, 2, 3)
    ]
    found = daily(folder("a.csv", f"date,name,lat,lon,pr [mm],{header}", *lines), "pr")
    assert (ids(found), found.read(JUNE).T.tolist()) == (["A", "B"], [[1, 2, 3], [2, 3, 4]])


@pytest.mark.parametrize("header", ["id", "code"])
def test_a_true_id_tells_apart_stations_of_one_name(folder, header):
    lines = [*rows(1, 2, 3, station="7,Town,50,7"), *rows(4, 5, 6, station="8,Town,51,7")]
    assert ids(daily(folder("a.csv", f"date,{header},name,lat,lon,t", *lines), "t")) == ["7", "8"]


def test_minutes_and_two_digit_years_in_columns(folder):
    times = pd.date_range("2001-06-01", periods=144, freq="30min")
    lines = [f"{time:%y,%m,%d,%H,%M},50,7,{time.day + time.minute}" for time in times]
    path = folder("a.csv", "yr,mo,dy,hour,minute,lat,lon,t [degC]", *lines)
    assert daily(path, "t").read(JUNE).ravel().tolist() == [16, 17, 18]
