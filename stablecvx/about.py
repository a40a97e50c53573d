"""The version, and the names that ``--help`` lists. This module imports nothing."""

__version__ = "0.4.0"

#: The papers' studies.
STUDIES = ("dwr", "crlr", "dgbr", "srdo", "scenes", "real")
#: What a comparison of solvers can time.
KINDS = ("beta_step", "weight_step", "fit")
#: What a comparison can rank by.
MEASURES = ("total_time", "solve_time", "cpu_time", "iterations")
#: The formats of a folder of steps.
FORMATS = ("npz", "cbf", "mps")
#: The solvers' test sets: the papers' programs, then twelve more that are written by hand, and then
#: twelve with several local solutions. Published results cite a set by its name, so a change to its
#: instances needs a new name.
TEST_SETS = ("stable48", "stable60", "stable72")
