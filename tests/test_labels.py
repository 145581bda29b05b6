import csv
import io
import re
import unicodedata

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from helpers import ROOT, day_numbers, fields
from hypothesis import given
from hypothesis import strategies as st

from hpcml import Experiment, InputError
from hpcml.data.tables.catalogue import Catalogue
from hpcml.experiment import periods
from hpcml.experiment.targets import EventsTarget as Target
from hpcml.tasks.events.labels import CatalogueLabels, ThresholdLabels

JULY = day_numbers("2014-07-01", "2014-07-31")


@pytest.fixture
def catalogue(tmp_path):
    def labels(text, day_start=0, encoding="utf-8", **settings):
        path = tmp_path / "events.csv"
        path.write_bytes(text.encode(encoding))
        return CatalogueLabels(Target(**{"catalogue": "x", "time": "date", **settings}), [path], day_start, "standard")

    return labels


def event_days(labels):
    return (np.flatnonzero(labels.read(JULY) == 1) + 1).tolist()


@pytest.mark.parametrize(
    "text",
    [
        "date,mag\n2014-07-03,1.5\n2014-07-10,0.5\n2014-07-28,2\n",
        "\ufeffDate ; MAG\r\n03.07.2014;1,5\r\n10.07.2014;0,5\r\n28.07.2014;2\r\n",
        "Hail, by date\n\ndate\tmag\n\n7/3/2014\t1.5\n7/10/2014\t.5\n\t\n7/28/2014\t2\n\n",
        'sep=|\n"date"|"mag"|\n"3/7/2014"|"1.5"|\n"10/7/2014"|"0.5"|\n"28/7/2014"|"2"|\n',
        "date,mag\n201407031350,1.5\n2014071013,0.5\n20140728,2\n",
        'mag,date\n1.5,3 Jul 2014\n0.5,10-Jul-2014\n2,"July 28, 2014"\n',
        "date,mag\n2014-07-04T01:00+02:00,1.5\n2014/07/10 12:00,0.5\n2014-07-28T23:59:59Z,2\n",
        "date,mag\n2014-07-02 23:00 UTC-6,1.5\n2014-07-10 03Z,0.5\n2014-07-29 01:00 GMT+2,2\n",
        "id,date,mag\n# a comment\n#1,2014-07-03,1.5\n#N/A,2014-07-28,2\n",
        "date,mag\nyyyy-mm-dd,[in]\n2014-07-03,1.5\n2014-07-28,2\n",
        "date,mag\n7/3/2014 1:50 PM,1.5\n7/10/2014 1:50 AM,0.5\n7/28/2014 11:00 PM,2\n",
    ],
)
def test_catalogues_as_people_save_them(catalogue, text):
    assert event_days(catalogue(text, where=["mag > 1"])) == [3, 28]


def test_an_event_belongs_to_the_day_of_its_midpoint(catalogue):
    text = "start,end\n201407012200,201407020400\n201407102000,201407110200\n"
    assert event_days(catalogue(text, time=["start", "end"])) == [2, 10]
    assert event_days(catalogue(text, time=["start", "end"], day_start=6)) == [1, 10]


@pytest.mark.parametrize("clock", ["", " 00:00:00"])
def test_day_start_does_not_move_bare_dates(catalogue, clock):
    assert event_days(catalogue(f"date\n2014-07-03{clock}\n", day_start=6)) == [3]


def test_hours_alone_and_open_ends(catalogue):
    assert event_days(catalogue("date\n2014-07-03 03\n2014-07-11 3 AM\n2014-07-20 24:00\n", day_start=6)) == [2, 10, 20]
    text = "start,end\n2014-07-01 10:00,\n2014-07-05 10:00,2014-07-05\n"
    assert event_days(catalogue(text, time=["start", "end"], day_start=6)) == [1, 5]


def test_a_day_on_which_most_points_are_missing_is_not_calm(tmp_path):
    data = fields(name="pr", freq="D", units="mm")
    data["pr"][1:3, 1:] = np.nan
    data["pr"][2, 0, 0] = 30
    np.testing.assert_array_equal(threshold(tmp_path, data, where=["pr >= 20"]), [0, np.nan, 1, 0, np.nan])


def test_no_record_is_not_a_calm_day(catalogue):
    text = "date,mag\n2012-07-03,0\n2014-07-03,\n2014-07-03,-999\n2014-07-04,NA\n2014-07-04,3\n"
    labels = catalogue(text, where=["mag > 1"])
    np.testing.assert_array_equal(labels.read(JULY)[:5], [0, 0, np.nan, 1, 0])
    assert labels.read(day_numbers("2012-01-01", "2012-12-31")).sum() == 0
    for year in ("2011", "2013", "2015"):
        assert np.isnan(labels.read(day_numbers(f"{year}-01-01", f"{year}-12-31"))).all()
    stated = catalogue(text, coverage=["2013", "2014-07-03"])
    np.testing.assert_array_equal(stated.read(JULY)[1:4], [0, 1, np.nan])


@pytest.mark.parametrize("cells", [("1,250.5", "999"), ("1.250,5", "999"), ("1.250", "0,5"), ("1\u00a0250", "1.25")])
def test_thousands_separators(catalogue, cells):
    text = "date;area\n2014-07-01;{}\n2014-07-02;{}\n".format(*cells)
    assert event_days(catalogue(text, where=["area >= 1250", "area < 1251"])) == [1]


@pytest.mark.parametrize(
    ("area", "other", "value"),
    [
        ("1.250", "0,5", 1250),
        ("1,250", "0,5", 1.25),
        ("1,250", "0.5", 1250),
        ("1.250", "0.5", 1.25),
        ("1.250", "1.7.2014", 1.25),
        ("1.250.000", "", 1250000),
        ("1,250,000", "", 1250000),
    ],
)
def test_other_cells_settle_what_a_mark_means(catalogue, area, other, value):
    assert event_days(catalogue(f"date;area;other\n2014-07-01;{area};{other}\n", where=f"area == {value}")) == [1]


def test_a_first_row_of_words_is_no_row_of_units(catalogue):
    assert event_days(catalogue("date;land\nJuly 3, 2014;Bayern\nJuly 28, 2014;Hessen\n")) == [3, 28]


def test_a_date_column_and_a_time_column(catalogue):
    text = "date,time\n03/07/14,5:30\n10/07/14,11:30 PM\n20/07/14,\n"
    settings = {"time": ["date", "time"], "time_format": "%d/%m/%y"}
    assert event_days(catalogue(text, day_start=6, **settings)) == [2, 10, 20]
    assert event_days(catalogue(text.removesuffix("20/07/14,\n"), utc_offset=-6, **settings)) == [3, 11]


def test_text_comparisons(catalogue):
    text = "date;land\n2014-07-01;Thüringen\n2014-07-02;Bayern\n"
    assert event_days(catalogue(text, where=["land == 'thüringen'"])) == [1]
    assert event_days(catalogue(text, where=["land == Bayern"], encoding="cp1252")) == [2]
    with pytest.raises(InputError, match="UTF-8"):
        catalogue(text, where=["land != 'Thüringen'"], encoding="cp1252")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,mag\n03/07/2014,1\n", "line 2: '03/07/2014' may give the day or the month first.*time_format"),
        ("date,mag\n2014-07-03,1\n2014-02-30,1\n", "line 3: '2014-02-30' is no date"),
        ("date,mag\n2014-13-07,1\n", "is no date"),
        ("date,mag\n2014-07-03,1\n,1\n", "line 3: '' is no date"),
        ("date,mag\n03.07.14,1\n", "time_format"),
        ("date,mag\n41823,1\n", "is no date, but what a spreadsheet"),
        ("date,mag\n2.01407E+11,1\n", "is no date"),
        ("date,mag\nJuly 2014,1\n", "is no date"),
        ("date,mag\n1-3 May 2014,1\n", "is no date"),
        ("date,mag\n2014-07-03 13:00 CST,1\n", "is no date"),
        ("date,mag\n2014-07-03,big\n", "line 2: mag = 'big' is no number"),
        ("date;mag\n2014-07-03;1,234\n", "decimals or thousands"),
        ("date;mag;a;b\n2014-07-03;1.234;0.5;0,5\n", "decimals or thousands"),
        ("date;mag\n2014-07-03;0,5\n2014-07-04;1.2.3\n", "line 3: mag = '1.2.3' is no number"),
        ("date,mag\n2014-07-03,1,5\n", "3 cells stand under a header of 2"),
        ('date,mag\n"2014-07-03,1\n2014-07-04,1\n', "unclosed quote"),
        ("date,magn\n2014-07-03,1\n", "unknown column 'mag'. Did you mean 'magn'"),
        ("dates,mag\n2014-07-03,1\n", "unknown column 'date'. Did you mean 'dates'"),
        ("date,mag,mag\n2014-07-03,1,0\n", "2 columns named 'mag'"),
        ("date,mag\n", "no rows"),
    ],
)
def test_refusals_name_the_line_and_cause(catalogue, text, message):
    with pytest.raises(InputError, match=message):
        catalogue(text, where=["mag > 0"])


def test_time_format_settles_an_ambiguous_date(catalogue):
    assert event_days(catalogue("date\n03/07/14\n", time_format="%d/%m/%y")) == [3]


@pytest.mark.parametrize("cell", ["03/07/2014", "3-7-2014 13:50", "03/07/2014 1:50:10 PM"])
def test_the_setting_that_a_refusal_offers_works(catalogue, cell):
    with pytest.raises(InputError) as refusal:
        catalogue(f"date\n{cell}\n")
    day_first = re.search('time_format = "(.*?)"', str(refusal.value))[1]
    assert event_days(catalogue(f"date\n{cell}\n", time_format=day_first)) == [3]


SPELLINGS = ["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%SZ", "%Y%m%d%H%M", "%d.%m.%Y %H:%M", "%d/%m/%Y %H:%M"]
SPELLINGS += ["%m/%d/%Y %I:%M %p", "%Y/%m/%d %H:%M:%S", "%d %b %Y %H:%M", "%B %d, %Y %H:%M"]
HABITS = ["title", "units", "gaps", "upper", "spaces", "quotes", "bom", "nfd", "trailing", "repeat", "shuffle"]


@given(
    seed=st.integers(0, 999),
    delimiter=st.sampled_from(",;\t|"),
    marks=st.sampled_from([("", "."), (",", "."), ("", ","), (".", ","), ("\u00a0", ","), ("'", ".")]),
    spelling=st.sampled_from(SPELLINGS),
    line_end=st.sampled_from(["\n", "\r\n", "\r"]),
    habits=st.sets(st.sampled_from(HABITS)),
)
def test_any_mix_of_harmless_changes_gives_the_same_labels(
    tmp_path_factory, seed, delimiter, marks, spelling, line_end, habits
):
    random = np.random.default_rng(seed)
    start = pd.Timestamp("2014-07-01") + pd.to_timedelta(random.integers(0, 29 * 1440, 30), unit="min")
    end = start + pd.to_timedelta(random.integers(1, 24, 30), unit="h")
    eta, area = random.uniform(-2, 9, 30).round(2), random.integers(1, 9000, 30)
    land = random.choice(["Thüringen", "Bayern"], 30, p=[0.8, 0.2])
    middle = start + (end - start) / 2 - pd.Timedelta(hours=6)
    is_event = (eta > 0) & (area >= 2000) & (land == "Thüringen") & (middle.month == 7)

    as_saved = str.maketrans(dict(zip(",.", marks, strict=True)))
    numbers = [[f"{value:,}".translate(as_saved) for value in column.tolist()] for column in (eta, area)]
    rows = np.column_stack([start.strftime(spelling), end.strftime(spelling), *numbers, land])
    rows = [["Start_Time", "End_Time", "Eta", "Area", "Land"], *(rows[::-1] if "shuffle" in habits else rows).tolist()]
    rows = [row[::-1] if "shuffle" in habits else row for row in rows]
    rows += rows[:3] * ("repeat" in habits)
    rows[1:1] = [["UTC", "UTC", "-", "km2", ""]] * ("units" in habits)
    rows[9:9] = [[], [""] * 5] * ("gaps" in habits)
    rows[:0] = [["Heavy rain, 2014; synthetic"], []] * ("title" in habits)
    rows = [[cell.replace("_", " ") + " " if "spaces" in habits else cell for cell in row] for row in rows]
    file, quoting = io.StringIO(), csv.QUOTE_ALL if "quotes" in habits else csv.QUOTE_MINIMAL
    writer = csv.writer(file, delimiter=delimiter, lineterminator=line_end, quoting=quoting)
    writer.writerows(row + [""] * ("trailing" in habits) for row in rows)
    text = unicodedata.normalize("NFD" if "nfd" in habits else "NFC", file.getvalue())
    path = tmp_path_factory.mktemp("saved") / "events.csv"
    path.write_bytes((text.upper() if "upper" in habits else text).encode("utf-8-sig" if "bom" in habits else "utf-8"))

    where = ["Eta > 0", "Area \u2265 2000", "Land == 'Thüringen'"]
    target = Target(catalogue="x", time=["Start_Time", "End_Time"], where=where)
    assert event_days(CatalogueLabels(target, [path], 6, "standard")) == sorted(set(middle[is_event].day))


@pytest.mark.parametrize("line_end", ["\r\n", " \r"])
def test_an_experiment_file_as_other_editors_save_it(tmp_path, line_end):
    text = (ROOT / "jobs/experiments/catrare.toml").read_text(encoding="utf-8")
    (tmp_path / "clean.toml").write_text(text, encoding="utf-8")
    (tmp_path / "saved.toml").write_bytes(text.replace("\n", line_end).encode("utf-8-sig"))
    assert Experiment.load(tmp_path / "saved.toml").to_toml() == Experiment.load(tmp_path / "clean.toml").to_toml()


def test_periods_with_dots():
    assert periods.parse(["1.5.2001", "2010.10"]) == [("2001-05-01", "2010-10")]
    with pytest.raises(ValueError, match="decimal number"):
        periods.parse([2001, 2010.10])


def threshold(folder, dataset, **settings):
    dataset.to_netcdf(folder / "target.nc")
    labels = ThresholdLabels(Target(files=["x"], **settings), [folder / "target.nc"], 0, "standard")
    return labels.read(day_numbers("2001-06-01", "2001-06-05"))


@pytest.mark.parametrize(("units", "factor"), [("mm/day", 1), ("m", 1e-3), ("kg m-2 s-1", 1 / 86400)])
def test_a_threshold_on_a_field_in_any_units(tmp_path, units, factor):
    data = fields(name="pr", freq="D", start="2001-06-01T12", units=units)
    data["pr"][:, 0, 0] = data["pr"][1] = np.nan
    data["pr"][0, 2, 3], data["pr"][2, 1, 1], data["pr"][3, 1, 1] = 20, 19.9, 35
    data["pr"] *= factor
    np.testing.assert_array_equal(threshold(tmp_path, data, where=["pr >= 20"]), [1, np.nan, 0, 1, np.nan])
    south = {"lat": [40, 41], "lon": [-2, 1]}
    np.testing.assert_array_equal(
        threshold(tmp_path, data, where="pr >= 2 cm", region=south), [0, np.nan, 0, 1, np.nan]
    )


def test_a_threshold_on_stations_and_on_a_series(tmp_path):
    data = xr.Dataset(
        {"tas": (("station", "time"), [[300, 304, 300, 300], [300, 300, 305, np.nan]], {"units": "K"})},
        {"time": pd.date_range("2001-06-01", periods=4), "lat": ("station", [40, 50]), "lon": ("station", [0, 0])},
    )
    where, north = ["tas > 30 degC"], {"lat": [45, 55], "lon": [-1, 1]}
    np.testing.assert_array_equal(threshold(tmp_path, data, where=where), [0, 1, 1, 0, np.nan])
    np.testing.assert_array_equal(threshold(tmp_path, data, where=where, region=north), [0, 0, 1, np.nan, np.nan])
    np.testing.assert_array_equal(threshold(tmp_path, data.isel(station=0), where=where), [0, 1, 0, 0, np.nan])


def test_real_catrare_rows_agree_with_pandas(real_data):
    path = real_data / "formats/catrare_brandenburg_excerpt.csv"
    table = pd.read_csv(path).query("Duration <= 9")
    middle = pd.to_datetime(table.Start_Time.astype(str), format="%Y%m%d%H%M") + pd.to_timedelta(
        table.Duration / 2, unit="h"
    )
    target = Target(catalogue="x", time=["Start_Time", "End_Time"], where=["Duration <= 9"])
    year = day_numbers("2001-01-01", "2001-12-31")
    found = year[CatalogueLabels(target, [path], 0, "standard").read(year) == 1]
    np.testing.assert_array_equal(found, np.unique(middle.values.astype("datetime64[D]").astype(int)))


def test_real_tornado_reports_agree_with_pandas(real_data):
    path = real_data / "formats/spc_tornadoes_2019.csv"
    table, year = pd.read_csv(path), day_numbers("2019-01-01", "2019-12-31")
    local = pd.to_datetime(table.date + " " + table.time)
    strong = (table.mag >= 2) & (table.st != "TX")
    for time, moments in (("date", local), (["date", "time"], local + pd.Timedelta(hours=6))):
        target = Target(catalogue="x", time=time, utc_offset=-6, where=["mag >= 2", "st != TX"])
        found = year[CatalogueLabels(target, [path], 6 if time == "date" else 0, "standard").read(year) == 1]
        np.testing.assert_array_equal(found, np.unique(moments[strong].values.astype("datetime64[D]").astype(int)))
    np.testing.assert_allclose(Catalogue(path, "date").positions("slat", "slon"), table[["slat", "slon"]].T)
