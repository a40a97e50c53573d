"""The papers' studies, and their published figures."""

from ._correlated_lasso import CorrelatedLassoCV
from ._methods import baseline
from ._published import published
from ._reproduce import reproduce
from ._study import SETTING, Split, Study
from ._tables import differences_table, published_tables, tally
