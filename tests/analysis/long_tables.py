"""A made-up table of any length, with all that a sample of it could miss."""

import numpy as np
import pandas as pd
from scipy.special import expit

RARE = 40


def customers(rows, seed=0):
    """Return rows that are sorted by region, with skewed and tied numbers that interact.

    The last ``RARE`` rows are of a region of their own, where most leave and pay is far higher.
    """
    rng = np.random.default_rng(seed)
    region = np.sort(rng.choice(4, rows, p=[0.4, 0.3, 0.2, 0.1]))
    region[-RARE:] = 4
    member = rng.random(rows) < 0.3 + 0.1 * region
    age = np.round(18 + rng.gamma(4, 5 + member + region / 2))
    noise = (0.6 + 0.3 * member) * rng.standard_normal(rows)
    pay = np.exp(3 + np.sin(age / 15) / 2 + region / 8 + 4 * (region == 4) + noise)
    plan = np.digitize(np.log(pay) + member * (region == 1) + rng.logistic(size=rows), [3, 4.5])
    odds = -1.5 + 0.4 * plan * member - np.abs(age - 40) / 25 + 5 * (region == 4)
    return pd.DataFrame(
        {
            "region": np.array(["east", "north", "south", "west", "isle"])[region],
            "member": np.array(["no", "yes"])[member * 1],
            "age": age,
            "pay": (pay * (rng.random(rows) > 0.1 * ~member)).round(2),
            "plan": np.array(["basic", "plus", "top"])[plan],
            "left": np.array(["no", "yes"])[(rng.random(rows) < expit(odds)) * 1],
        }
    )
