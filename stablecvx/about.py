"""The version, and the names that ``--help`` lists. This module imports nothing."""

__version__ = "0.3.0"

#: The papers' studies.
STUDIES = ("dwr", "crlr", "dgbr", "srdo", "real")
#: What a comparison of solvers can time.
KINDS = ("beta_step", "weight_step", "fit")
#: The solvers' test sets: the papers' programs, and those with twelve written by hand. Published
#: results cite a set by its name, so a change to its instances needs a new name.
TEST_SETS = ("stable48", "stable60")
