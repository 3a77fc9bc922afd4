"""The penalty of scikit-learn's logistic models, which 1.10 renamed, as the installed version takes it."""

import inspect


def penalised(model, strength, **options):
    """For a model that cross-validates, `strength` is an array."""
    takes = inspect.signature(model).parameters
    if "alpha" in takes or "alphas" in takes:
        return model(**{"alpha" if "alpha" in takes else "alphas": strength}, **options)
    if "Cs" in takes:
        return model(Cs=1 / strength, use_legacy_attributes=False, **options)
    return model(C=1 / strength, **options)
