import numpy as np
import pandas as pd
import pytest

import pgmbayes as pb


@pytest.fixture(scope="module")
def network():
    tables = {3: [0.2, 0.8], 1: [[0.9, 0.1], [0.3, 0.7]]}
    return pb.Network.from_tables({3: ["a", "b"], 1: ["p", "q"]}, {1: [3]}, tables)


def test_a_table_as_evidence_points_to_its_row(network):
    with pytest.raises(pb.DataError, match="given takes one row"):
        network.query(3, network.simulate(1, seed=0)[[1]])


def test_a_mask_is_soft_evidence(network):
    soft = {1: {"p": np.True_, "q": np.False_}}
    assert network.query(3, soft=soft)["a"] == pytest.approx(0.18 / 0.42)


def test_a_set_of_variables_is_in_column_order(network):
    assert network.query({1, 3})["a", "q"] == pytest.approx(0.02)


def test_a_mark_for_an_empty_cell_is_read_as_in_a_table():
    frame = pd.DataFrame({"c": list("aabb") * 5, "x": np.arange(20) / 3, "y": list("pq-qq") * 4})
    model = pb.learn(frame, "c", empty={"x": [-9], "y": ["-"]}, empty_as_state=["y"])
    posterior, row = model.conjugate(), {"x": -9, "y": "-"}
    answer = posterior.query("c", row)
    assert answer.title == "P(c | y = (empty))"
    assert answer["a"] == pytest.approx(posterior.predict_proba(row)["a"].item())
