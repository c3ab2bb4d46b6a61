"""A dynamic model from the command line, and its pictures and report."""

import io

import matplotlib.pyplot as plt
import pandas as pd
import pytest

import pgmbayes as pb
from pgmbayes.cli import main
from tests.dynamic.test_fitting import IN_TIME, people


def test_a_panel_is_fitted_forecast_and_filtered(tmp_path, capsys):
    rows, table, folder = people(30, 5), str(tmp_path / "panel.csv"), str(tmp_path / "fit")
    rows.to_csv(table, index=False)
    flags = ["--time", "t", "--clusters", "id", "--closed-form", "--draws", "200", "--out", folder]
    assert main(["fit", table, *flags]) in (0, 1)
    assert "may depend on the row" in " ".join(capsys.readouterr().out.split())
    assert "simulated from the model" in (tmp_path / "fit" / "report.html").read_text()
    posterior = pb.load(tmp_path / "fit" / "model.pgmb")

    def printed(*words):
        assert main([words[0], folder, table, *words[1:]]) == 0
        return pd.read_csv(io.StringIO(capsys.readouterr().out))

    found = printed("forecast", "x", "--steps", "2", "--intervals").set_index(["id", "step"])
    assert found["True"].tolist() == pytest.approx(
        posterior.forecast(rows, "x", 2)[True].tolist(), abs=1e-4
    )
    assert (found["True_lower"] < found["True"]).all()
    found = printed("predict", "--variable", "y", "--past-only")["mean"]
    assert found.tolist() == pytest.approx(
        posterior.predict(rows, "y", past_only=True)["mean"].tolist(), abs=1e-4
    )


def test_the_pictures_show_the_slices_and_the_forecast():
    plt.switch_backend("agg")
    rows = people(30, 5)
    posterior = pb.fit(rows, {"y": [pb.lag("y"), "x"]}, **IN_TIME).posterior(draws=100)
    words = [text.get_text() for text in posterior.plot().texts]
    assert (words.count("y"), words.count("1 step before")) == (2, 1)
    ax = posterior.plot("forecast", rows=rows, variable="y", steps=2, sequences=7)
    past, ahead = ax.lines[:2]
    assert past.get_ydata() == pytest.approx(rows["y"][rows["id"] == 7])
    assert ahead.get_xdata().tolist() == [4, 5, 6]
    assert ahead.get_ydata()[1:] == pytest.approx(posterior.forecast(rows, "y", 2)["mean"][7])
