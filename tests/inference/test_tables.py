import numpy as np
import pytest

import pgmbayes as pb

STATES = {"a": ["x", "y"], "b": [1, 2, 3]}
TABLES = {"a": [0.4, 0.6], "b": [[0.2, 0.3, 0.5], [0.333, 0.333, 0.333]]}


def test_rounded_rows_are_renormalised_and_the_input_is_left_alone():
    table = np.array(TABLES["b"])
    network = pb.Network.from_tables(STATES, {"b": ["a"]}, TABLES | {"b": table})
    assert network.query("b", {"a": "y"})[2] == pytest.approx(1 / 3, abs=1e-15)
    assert table[1, 0] == 0.333
    assert table.flags.writeable


def test_a_regression_takes_its_discrete_parents_as_axes_wherever_they_are_listed():
    tables = {"a": [0.4, 0.6], "u": pb.LinearGaussian(1.0, 4.0)}
    tables["v"] = pb.LinearGaussian([[0.0, 1.0], [10.0, -2.0]], [1.0, 9.0])
    network = pb.Network.from_tables({"a": STATES["a"], "u": None}, {"v": ["u", "a"]}, tables)
    answer = network.query("v", {"a": "y"})
    assert (answer.mean, answer.sd) == pytest.approx((8.0, 5.0))


@pytest.mark.parametrize(
    ("states", "parents", "tables", "message"),
    [
        ({}, {}, {"b": [[0.2, 0.3, 0.5], [0.3, 0.3, 0.3]]}, "'b' given a = y sum to 0.9"),
        ({}, {}, {"a": [0.4, 0.7]}, "'a' sum to 1.1"),
        ({}, {}, {"a": [1.5, -0.5]}, "not negative"),
        ({}, {}, {"a": [np.nan, 1.0]}, "finite"),
        ({}, {}, {"a": ["high", "low"]}, "array of numbers"),
        ({}, {}, {"b": np.transpose(TABLES["b"])}, r"shape \(3, 2\), and needs \(2, 3\)"),
        ({"a": ["x", "x"]}, {}, {}, "its own label"),
        ({"a": [["x"], ["y"]]}, {}, {}, "its own label"),
        ({"a": "xy"}, {}, {}, "list of labels"),
        ({"a": {"x", "y"}}, {}, {}, "list of labels"),
        ({"a": []}, {}, {}, "has no states"),
        ({"c": [0, 1]}, {}, {}, "'c' has no table"),
        ({}, {"b": ["A"]}, {}, "Did you mean 'a'"),
        ({}, {"a": ["b"]}, {}, "cycle"),
        ({}, {"b": {"a", "b"}}, {}, "give a list"),
        ({}, {}, {"a": pb.LinearGaussian(0, 1)}, "can have no states"),
        ({"a": None}, {}, {"a": pb.LinearGaussian(0, 1)}, "continuous parent"),
        ({"b": None}, {}, {"b": pb.LinearGaussian([0, 1, 2], 1)}, r"needs \(2, 1\)"),
        ({"b": None}, {}, {"b": pb.LinearGaussian([0, 1], 0)}, "above 0"),
    ],
)
def test_bad_tables_name_the_cause(states, parents, tables, message):
    with pytest.raises(pb.PgmBayesError, match=message):
        pb.Network.from_tables(STATES | states, {"b": ["a"]} | parents, TABLES | tables)
