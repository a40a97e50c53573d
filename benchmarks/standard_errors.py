"""Why ``weights_`` must not go into a formula for standard errors: ``python standard_errors.py``.

The weights were chosen to suit these very residuals, so a formula that takes them as given sees far
less noise than there is. The bootstrap learns them again in each resample.
"""

import warnings

import pandas as pd
import statsmodels.api as sm
from ordinary_tables import load

from stablecvx import DWR, bootstrap

warnings.simplefilter("ignore")
X, y = load("wage1", "lwage", "educ exper tenure nonwhite female married")
honest = bootstrap(DWR(), X, y, random_state=0)["std_error"][X.columns]
weighted = sm.WLS(y, sm.add_constant(X), DWR().fit(X, y).weights_)
ratios = {
    kind: honest / weighted.fit(cov_type=kind).bse[X.columns] for kind in ("nonrobust", "HC1")
}
print("The bootstrap's standard error over that of weighted least squares:")
print(pd.DataFrame(ratios).round(1))
