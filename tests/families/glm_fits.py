"""The one-component regressions of the tests. Run it to store statsmodels' fits of them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

DATA = Path(__file__).with_name("data")
STORED = DATA / "glm_fits.json"


def regressions():
    """By family: the response, and the keywords of `jm.fit`."""
    people, centres = (pd.read_csv(DATA / f"{name}.csv") for name in ("bioChemists", "betablocker"))
    of_people = {"covariates": people[["fem", "mar", "kid5", "ment"]], "offset": np.log(people.phd)}
    return {
        "Poisson": (people.art, of_people),
        "NegativeBinomial": (people.art, of_people),
        "Binomial": (centres.Deaths, {"covariates": centres.Treatment, "trials": centres.Total}),
        "Gamma": (people.phd, {"covariates": people[["fem", "art", "ment"]]}),
    }


def by_statsmodels(name, y, covariates, offset=None, trials=None):
    import statsmodels.api as sm

    design = sm.add_constant(
        pd.get_dummies(covariates, drop_first=True, prefix_sep="", dtype=float)
    )
    if name == "NegativeBinomial":  # Its GLM takes the dispersion as known.
        model = sm.NegativeBinomial(y, design, offset=offset)
        found = model.fit(model.fit(disp=0, maxiter=500).params, method="newton", disp=0)
    else:
        link = {"link": sm.families.links.Log()} if name == "Gamma" else {}
        y = y if trials is None else np.c_[y, trials - y]
        found = sm.GLM(y, design, getattr(sm.families, name)(**link), offset=offset).fit(tol=1e-13)
    return {"coef": found.params.to_dict(), "errors": found.bse.to_dict(), "llf": found.llf}


if __name__ == "__main__":
    fits = {name: by_statsmodels(name, y, **given) for name, (y, given) in regressions().items()}
    STORED.write_text(json.dumps(fits, indent=1) + "\n")
