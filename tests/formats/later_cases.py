"""One small result of each kind that needs format version 2 or 3.

``python -m tests.formats.later_cases FOLDER`` writes those that the newest version's folder lacks.
Once a version is released, its files are never written again.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import pgmbayes as pb

DRAWS, YES_NO = 20, ("yes", "no")
CENSORED = {"censored": {"cost": {"ended": False}}}


def table():
    random = np.random.default_rng(3)
    age = random.uniform(20, 80, 120)
    ill = random.random(120) < age / 100
    return pd.DataFrame(
        {
            "age": age,
            "ill": np.where(ill, "yes", "no"),
            "grade": np.digitize(age + random.normal(0, 15, 120), [40, 60]),
            "visits": random.poisson(1 + 3 * ill),
            "cost": np.exp(random.normal(3 + ill, 0.8)),
        }
    )


def diagram():
    tables = {
        "a": {"yes": pb.guess(0.3, 0.1, 0.5)},
        "b": [0.4, 0.6],
        "y": pb.NoisyMax({"a": pb.guess(0.8, 0.6, 0.95), "b": 0.4}),
        "z": [[1, 0], [0.2, 0.8]],
        "x": pb.LinearGaussian([10, 12], 4),
    }
    return pb.Network.from_tables(
        dict.fromkeys(["a", "b", "y", "z", "act"], YES_NO),
        {"y": ["a", "b"], "z": "b", "x": "a", "act": "z", "gain": ["act", "b"]},
        tables,
        decisions=["act"],
        utilities={"gain": [[5, -3], [0, 0]]},
    )


def regression():
    families = {"ill": pb.Logistic(), "grade": pb.Ordinal()}
    families |= {"visits": pb.Count(), "cost": pb.Linear()}
    dag = {"ill": ["age"], "grade": ["age"], "visits": ["ill"], "cost": ["ill", "age"]}
    return pb.fit(table(), dag, families=families).posterior(draws=DRAWS)


def transform():
    scales = {"cost": "log", "visits": "groups"}
    return pb.fit(table(), {"cost": ["ill"], "visits": ["ill"]}, transform=scales).conjugate(DRAWS)


def noisy():
    dag, families = {"y": ["a", "b"]}, {"y": pb.NoisyMax({"a": 0.7}, leak=0)}
    return pb.fit(diagram().simulate(60, 0), dag, families=families).posterior(draws=DRAWS)


def hidden():
    network = pb.Network.from_tables(
        dict.fromkeys("hs", YES_NO), {"s": "h"}, {"h": [0.3, 0.7], "s": [[0.9, 0.1], [0, 1]]}
    )
    return network.as_prior(5).update(network.simulate(30, 0)[["s"]]).sample(10, chains=2, seed=1)


def misfit():
    """The DAG omits the strong dependence of grade on age and of visits on ill."""
    dag = {"ill": [], "grade": [], "age": [], "visits": [], "cost": ["ill"]}
    return pb.fit(table(), dag).posterior(draws=DRAWS)


def mixture():
    rows = table()[["ill", "grade"]]
    rows["ill"] = rows["ill"].mask((rows["grade"] == 2) & (rows.index % 2 == 0))
    return pb.fit(rows, {"grade": ["ill"]}).conjugate(DRAWS, missing="marginalize")


def in_schools():
    return table()[["age", "ill"]].assign(school=np.arange(120) % 6)


def intercepts():
    model = pb.fit(
        in_schools(), {"ill": ["age", "school"]}, families={"ill": pb.Logistic()}, clusters="school"
    )
    return model.posterior(draws=DRAWS)


def followed():
    return table()[["ill", "cost"]].assign(ended=np.arange(120) % 4 > 0)


def daily():
    return table()[["age", "ill"]].assign(day=range(120))


def classes():
    dag = {"age": ["class"], "ill": ["class"]}
    return pb.fit(table(), dag, hidden={"class": 2}).posterior(draws=DRAWS)


RESULTS = {
    "regression": regression,
    "transform": transform,
    "analyze": lambda: pb.analyze(table()[["age", "ill", "visits"]], "ill", draws=DRAWS),
    "noisy": noisy,
    "expert-prior": lambda: diagram().as_prior(default=5),
    "hidden": hidden,
    "diagram": lambda: pb.fit(diagram().simulate(60, 0), diagram()),
}
KINDS = {2: list(RESULTS)}
RESULTS |= {
    "misfit": misfit,
    "mixture": mixture,
    "average": lambda: pb.learn(table(), "ill").average(5, draws=DRAWS),
    "clusters": lambda: pb.analyze(in_schools(), "ill", clusters="school", draws=DRAWS),
    "intercepts": intercepts,
    "life-tables": lambda: pb.fit(followed(), {"cost": ["ill"]}, **CENSORED).posterior(draws=DRAWS),
    "survival": lambda: pb.analyze(followed(), "cost", draws=DRAWS, **CENSORED),
    "series": lambda: pb.fit(daily().sort_values("age").assign(day=range(120)), {"age": []}),
    "dynamic": lambda: pb.fit(daily(), [(pb.lag("ill"), "ill"), ("ill", "age")], time="day"),
    "classes": classes,
}
KINDS[3] = list(RESULTS)


def answers(result):
    """Return numbers that owe nothing to a random stream or to a rule of quadrature."""
    posterior = result.posterior(draws=DRAWS) if isinstance(result, pb.Model) else result
    found, case = [], {"age": 50.0, "ill": "yes", "grade": 1, "visits": 2, "cost": 30.0}
    case |= dict.fromkeys(["a", "b", "y", "z", "h", "s", "act"], "yes") | {"x": 11.0}
    case |= {"school": 1, "class": 0, pb.lag("ill"): "no"}
    # The mean of a noisy node's prior comes from fresh draws, so its model leaves that node out.
    names = [name for name in posterior.schema if name != "y" or posterior is result]
    found.append(posterior.log_evidence({name: case[name] for name in names if name in case}))
    if (design := posterior.record.design) is not None:
        found.append(design.degrees)
        if design.column == "school":
            found.append(posterior.log_evidence({"school": 2, "age": 50.0, "ill": "no"}))
    if posterior.record.diagram.utilities:
        found.append(posterior.decide().expected_utility.mean)
    if "grade" in posterior.schema and not posterior.dag.in_degree("grade"):
        found.append(posterior.probability({"grade": 2}, {"age": 70.0}, interval="delta").widening)
    if "y" in posterior.schema:
        found += result.record.families["y"].alpha.ravel().tolist()
    return found


def main(folder):
    expected = json.loads(path.read_text()) if (path := folder / "answers.json").exists() else {}
    for kind in (kind for kind in RESULTS if kind not in expected):
        RESULTS[kind]().save(folder / f"{kind}.pgmb")
        expected[kind] = answers(pb.load(folder / f"{kind}.pgmb"))
    path.write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
