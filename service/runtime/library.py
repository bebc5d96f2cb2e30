"""The OpenCL library itself, for the calls in which pyopencl does the wrong thing with the GIL."""

import ctypes
import sys

import pyopencl as cl

# Looking in pyopencl's own module finds the library that it uses.
_NAME = "OpenCL" if sys.platform == "win32" else cl._cl.__file__
KEEPING_THE_GIL, RELEASING_THE_GIL = ctypes.PyDLL(_NAME), ctypes.CDLL(_NAME)
