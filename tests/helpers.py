import os

import pytest

from bayesnb import BayesianNB

# Seeds the samplers. Simulated data have fixed seeds.
SEED = int(os.environ.get("BAYESNB_TEST_SEED", 0))
PLAIN = {"families": None, "dependence": "none"}
# Refits warn without a finding, so they are matched by text.
MAY_NOT_CONVERGE = pytest.mark.allow_warnings("convergence", "did not converge")


def fit_model(X, y, weights=None, groups=None, **settings):
    return BayesianNB(random_state=SEED, **settings).fit(X, y, weights, groups)


def get_findings(model):
    """Return the model's findings, keyed by kind."""
    return {finding.kind: finding for finding in model.diagnostics_}


def get_source(model, name):
    """Return the fitted source of evidence that is called `name`."""
    return next(source for source in model._fit.posterior.sources if source.name == name)
