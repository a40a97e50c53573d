"""The version, and the names that ``--help`` lists. This module imports nothing."""

__version__ = "0.1.0"

#: The papers' studies.
STUDIES = ("dwr", "crlr", "dgbr", "srdo", "real")
#: What a comparison of solvers can time.
KINDS = ("beta_step", "weight_step", "fit")
#: Published results cite the set by this name, so a change to its instances needs a new name.
TEST_SET = "stable48"
