"""Each loss that has a model of y's variance, as statsmodels names it."""

import statsmodels.api as sm

from fastgd import NegativeBinomial, Tweedie

FAMILIES = {
    "squared": sm.families.Gaussian(),
    "logistic": sm.families.Binomial(),
    "probit": sm.families.Binomial(sm.families.links.Probit()),
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    Tweedie(1.4): sm.families.Tweedie(var_power=1.4),
    NegativeBinomial(0.5): sm.families.NegativeBinomial(alpha=0.5),
}
