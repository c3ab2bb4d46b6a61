"""People are left out of a model however often they occur, and other categories stay in."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.data.rounding import round_between, round_range

INVENTED = [f"{a}ek {b}orn" for a, b in zip("BCDFGHJKLMNP", "ZWVTSRQPNMLK", strict=True)]


def visits(heading, values, times=6):
    column = np.repeat(np.array(values, object), times)
    ill = np.arange(len(column)) % 2
    return pd.DataFrame({heading: column.tolist(), "ill": ill, "ward": ill[::-1] + 1})


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("patient_name", ["Ann Ames", "Bo Berg"]),
        ("who", ["Ann Ames", "Carl Cole", "Tove Dahl"]),
        ("who", ["AMES, ANN", "COLE, CARL", "DAHL, TOVE"]),
        ("x3", ["alice", "bob", "carol", "dave"]),
        ("x3", INVENTED),
        ("patientname", ["zork", "qux"]),
        ("name of patient", ["zork", "qux"]),
        ("first_name", ["zork", "qux"]),
        ("patient", ["P1", "P2", "P3"]),
        ("hospital_patient_id", ["A17", "B22", "C35"]),
        ("doctor", INVENTED[:3]),
        ("Surname", [name.split()[1] for name in INVENTED]),
        ("school contact", ["a@example.org", "b@example.org"]),
        ("x3", ["555-010-1234", "555-010-9876"]),
        ("x3", [f"MRN-{7919 * n:06}" for n in range(12)]),
        ("subject", [f"S{n:02}" for n in range(12)]),
        ("patient_id", ["P01", "P02", "P03"]),
        ("mrn", [448_213, 771_902, 190_334]),
        ("patient", [1000 + 37 * n for n in range(30)]),
        ("medical record number", [1000 + 37 * n for n in range(30)]),
    ],
)
def test_repeated_people_are_left_out_and_can_be_kept(heading, values):
    table = visits(heading, values)
    with pytest.warns(pb.PgmBayesWarning, match="an identifier.*discrete"):
        assert heading not in pb.learn(table, "ill", clusters=False).schema
    with warnings.catch_warnings(action="ignore"):  # Many people are taken as the clusters.
        assert heading not in pb.learn(table, "ill").schema
    assert len(pb.learn(table, "ill", discrete=[heading]).schema[heading]) == len(values)


@pytest.mark.parametrize(
    ("heading", "values"),
    [
        ("state", ["New York", "North Dakota", "Georgia", "Virginia", "Ohio"]),
        ("state_name", INVENTED),
        ("Name", ["Iris setosa", "Iris virginica", "Iris versicolor"]),
        ("school_id", [f"S{7919 * n:06}" for n in range(12)]),
        ("subject", ["Maths", "English", "Art"]),
        ("patient", ["inpatient", "outpatient"]),
        ("phone", ["yes", "no"]),
        ("answer", ["Strongly Agree", "Strongly Disagree", "No Opinion"]),
        ("group_id", [1, 2, 3]),
        ("member", ["Gold Member", "Silver Member", "Trial Member"]),
        ("patient type", ["type 1", "type 2", "type 3"]),
    ],
)
def test_places_and_kinds_stay(heading, values):
    assert heading in pb.learn(visits(heading, values), "ill", clusters=False).schema


def test_a_cut_is_round_and_strictly_inside_its_gap():
    assert round_between(48_213.17, 48_977.02) == 48_500
    assert (round_between(3, 4), round_between(-0.3, 0.2)) == (3.5, 0)
    for low, high in np.sort(np.random.default_rng(0).lognormal(0, 9, (300, 2))).tolist():
        assert low < round_between(low, high) < high


def test_a_rounded_range_holds_the_rows_and_repeats_neither_end():
    assert round_range(21_034.5, 1_234_567.8) == (0, 1_500_000)
    assert round_range(0, 1_000_000) == (0, 1_500_000)
    assert round_range(171.2, 231) == (160, 240)


def test_groups_and_bins_hold_no_value_of_a_single_row():
    pay = np.r_[np.random.default_rng(0).uniform(20e3, 60e3, 100), [65e3] * 80, 912_345.67].round(2)
    table, own = pd.DataFrame({"pay": pay}), np.setdiff1d(pay, 65e3)
    grouped = pb.fit(table, {"pay": []}, transform="auto").schema["pay"]
    binned = pb.fit(table, {"pay": []}, bins=6, transform=None).schema["pay"]
    held = np.r_[grouped.cuts, grouped.groups.means, binned.cuts]
    assert np.abs(held[:, None] - own).min() > 0.01
    assert np.abs(held[:, None] - (own[1:] + own[:-1]) / 2).min() > 0.01
