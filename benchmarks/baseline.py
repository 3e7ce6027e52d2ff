"""The speed baseline: Gaussian naive Bayes as a PyMC user would write it, sampled by nutpie."""

from typing import Any, Self

import numpy as np
import pymc as pm
from scipy import special, stats


class HandwrittenModel:
    """Four chains of 1,000 draws, on numeric columns with no missing values."""

    def fit(self, X: Any, y: Any) -> Self:
        X, (classes, labels) = np.asarray(X, dtype=float), np.unique(y, return_inverse=True)
        self.origin, self.scale = X.mean(axis=0), X.std(axis=0)
        with pm.Model():
            pm.Categorical("y", pm.Dirichlet("proportion", np.ones(len(classes))), observed=labels)
            mean = pm.Normal("mean", 0, 2, shape=(len(classes), X.shape[1]))
            sd = pm.HalfNormal("sd", 1, shape=(len(classes), X.shape[1]))
            pm.Normal("x", mean[labels], sd[labels], observed=(X - self.origin) / self.scale)
            self.idata_ = pm.sample(1000, chains=4, nuts_sampler="nutpie", random_seed=0, progressbar=False, quiet=True)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        proportion, mean, sd = (
            np.concatenate(self.idata_.posterior[name].values) for name in ("proportion", "mean", "sd")
        )
        log_proportion, probabilities = np.log(proportion), []
        for row in (np.asarray(X, dtype=float) - self.origin) / self.scale:
            log_joint = log_proportion + stats.norm.logpdf(row, mean, sd).sum(axis=-1)
            probabilities.append(special.softmax(log_joint, axis=-1).mean(axis=0))
        return np.array(probabilities)
