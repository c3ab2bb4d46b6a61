import matplotlib.pyplot as plt
import pytest

import pgmbayes as pb
from tests.report.names import CLASS, renamed_penguins
from tests.tables import UNIFORM


@pytest.fixture(autouse=True)
def _no_windows():
    plt.switch_backend("agg")


@pytest.fixture(scope="session")
def penguins():
    return pb.load_example("penguins")


@pytest.fixture(scope="session")
def model(penguins):
    return pb.learn(penguins, "species", prior=UNIFORM)


@pytest.fixture(scope="session")
def analysis(penguins):
    return pb.analyze(penguins.dropna()[["species", "sex", "body_mass_g"]], "species", draws=200)


@pytest.fixture(scope="session")
def sampled(model):
    return model.sample(400, seed=1)


@pytest.fixture(scope="session")
def failed(penguins, model, sampled):
    """A check that fails at ``island``, and only there."""
    prior = pb.Prior(nodes={"island": pb.Dirichlet(10)})
    other = pb.fit(penguins, model.dag, target="species", prior=prior)
    return pb.check(sampled, against=other.conjugate())


@pytest.fixture(scope="session")
def odd_model():
    return pb.learn(renamed_penguins(), CLASS)


@pytest.fixture(scope="session")
def odd(odd_model):
    return odd_model.sample(400, seed=1)
