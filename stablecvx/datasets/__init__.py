from ._generators import *
