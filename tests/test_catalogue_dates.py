"""Zones, short years, short times and gap marks in synthetic catalogues."""

import re
from datetime import datetime

import numpy as np
import pytest

from hpcml import InputError
from hpcml.data.tables.catalogue import Catalogue
from hpcml.experiment.conditions import Condition
from hpcml.experiment.sections import Split
from hpcml.experiment.targets import EventsTarget
from hpcml.tasks.events.labels import CatalogueLabels


@pytest.fixture
def times(tmp_path):
    def read(header, *rows, time_format=None, period=None, day_start=0, utc_offset=None):
        (tmp_path / "a.csv").write_text("\n".join([header, *rows]))
        columns = header.split(",")
        catalogue = Catalogue(tmp_path / "a.csv", columns[0], period)
        seconds = catalogue.seconds(columns, time_format, day_start, utc_offset)
        return seconds.astype("datetime64[s]").astype("datetime64[m]").astype(str).tolist()

    return read


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H:%M%z"])
def test_local_midnights_are_dates(times, time_format):
    rows = "2020-01-05 00:00+01:00", "2020-07-05 00:00+02:00"
    assert times("date", *rows, time_format=time_format, day_start=6) == ["2020-01-05T00:00", "2020-07-05T00:00"]
    found = times("date", rows[0], "2020-07-05 14:00+02:00", time_format=time_format, utc_offset=-6)
    assert found == ["2020-01-04T23:00", "2020-07-05T12:00"]


def test_dates_of_any_century(times):
    assert times("date", "0850-02-28 10:00", "2400-02-29 10:00+05:30") == ["0850-02-28T10:00", "2400-02-29T04:30"]


def test_a_date_lends_its_zone_to_a_column_of_times(times):
    assert times("date,time", "2020-01-05 00:00+01:00,14:45") == ["2020-01-05T13:45"]


@pytest.mark.parametrize(
    ("cells", "clocks"),
    [
        (["1445", "905", "30", "5", "0"], ["14:45", "09:05", "00:30", "00:05", "00:00"]),
        (["0905Z", "130.0", "2:45 PM", "3 pm", "-999"], ["09:05", "01:30", "14:45", "15:00", "00:00"]),
        (["3", "9", "14", "23"], ["03:00", "09:00", "14:00", "23:00"]),
    ],
)
def test_times_without_a_colon(times, cells, clocks):
    assert times("date,time", *(f"2020-01-05,{cell}" for cell in cells)) == [f"2020-01-05T{c}" for c in clocks]


@pytest.mark.parametrize("time_format", [None, "%Y-%m-%d %H%M"])
def test_short_times_in_the_column_of_dates(times, time_format):
    found = times("date", "2020-01-05 130", "2020-01-05 15", time_format=time_format)
    assert found == ["2020-01-05T01:30", "2020-01-05T00:15"]


def test_times_that_are_refused(times):
    with pytest.raises(InputError, match="line 3: '975' is no time of day"):
        times("date,time", "2020-01-05,1445", "2020-01-05,975")
    with pytest.raises(InputError, match="line 2: '15' may be an hour, or minutes after midnight"):
        times("date,time", "2020-01-05,15")
    assert times("date,hour", "2020-01-05,15") == times("date,time", "2020-01-05,15:00") == ["2020-01-05T15:00"]


@pytest.mark.parametrize("time_format", [None, "%d-%b-%y %H:%M:%S"])
@pytest.mark.parametrize(
    ("period", "years"),
    [
        (None, [1968, 1999, 2000, 2020]),
        ([("1968", "1971")], [1968, 1999, 2000, 2020]),
        ([("1890", "1925")], [1968, 1899, 1900, 1920]),
        ([("2015", "2070-05")], [2068, 1999, 2000, 2020]),
    ],
)
def test_years_of_two_digits_fall_in_the_period(times, time_format, period, years):
    rows = [f"28-APR-{year} 14:45:00" for year in ("68", "99", "00", "20")]
    assert times("date", *rows, time_format=time_format, period=period) == [f"{y}-04-28T14:45" for y in years]


def test_years_that_fit_two_centuries_are_refused(times):
    with pytest.raises(InputError, match=r"line 3: the year 10 may be 1910 or 2010\. Write the years with four"):
        times("date", "28-APR-50", "28-APR-10", period=[("1900", "2020")])
    with pytest.raises(InputError, match=r"line 2: the year .* Write the years with four"):
        times("date", *(f"28-APR-{(datetime.now().year + later) % 100:02d}" for later in (0, 1)))


def test_the_split_is_the_period_unless_the_coverage_is_given(tmp_path):
    (tmp_path / "a.csv").write_text("date\n28-APR-10\n")
    split = Split(train=["1900", "1915"], test=["1916", "1920"])
    for coverage, year in ((None, "1910"), (["2001", "2020"], "2010")):
        target = EventsTarget(catalogue="x", time="date", coverage=coverage)
        labels = CatalogueLabels(target, [tmp_path / "a.csv"], 0, "standard", split)
        assert labels.read(np.array([f"{year}-04-28"], "datetime64[D]").astype(int)).tolist() == [1]


def test_the_year_is_last_where_the_column_shows_it(times):
    assert times("date", "7/28/14") == ["2014-07-28T00:00"]
    assert times("date", "28.07.14", "28.07.98") == ["2014-07-28T00:00", "1998-07-28T00:00"]
    with pytest.raises(InputError, match=r"'28\.07\.14' may give the year first or last") as refusal:
        times("date", "28.07.14")
    offered = re.findall('"(.*?)"', str(refusal.value))
    found = [times("date", "28.07.14", time_format=one, period=[("2001", "2030")]) for one in offered]
    assert found == [["2014-07-28T00:00"], ["2028-07-14T00:00"]]


@pytest.mark.parametrize(
    ("cells", "condition", "expected"),
    [
        (["3", "9999.9", "-99.99", "-99", "999", "UNK"], "v > 1", [1, *[np.nan] * 5]),
        (["0", "3", "-9"], "v < 2", [1, 0, np.nan]),
        (["0", "3", "-9"], "v >= 2", [0, 1, 0]),
        (["0", "3", "-99"], "v != -99", [1, 1, 0]),
        (["-9", "-3", "12"], "v < 0", [1, 1, 0]),
        (["999.9", "1013", "9999.9"], "v < 1000", [1, 0, np.nan]),
        (["-99.9", "-97.2", "-99"], "v < -98", [1, 0, 1]),
    ],
)
def test_nines_are_gaps_where_they_stand_apart(tmp_path, cells, condition, expected):
    (tmp_path / "a.csv").write_text("\n".join(["date,v", *(f"2020-01-05,{cell}" for cell in cells)]))
    np.testing.assert_array_equal(Catalogue(tmp_path / "a.csv", "date").meets([Condition.parse(condition)]), expected)


def test_positions_that_are_marks_are_empty(tmp_path):
    (tmp_path / "a.csv").write_text("date,lat,lon\n2020-01-05,-99.9,999.9\n2020-01-05,35:30:00,-99.9\n")
    found = Catalogue(tmp_path / "a.csv", "date").positions("lat", "lon")
    np.testing.assert_array_equal(found, [[np.nan, 35.5], [np.nan, -99.9]])
