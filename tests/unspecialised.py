"""clserve, except that networks keep their general kernels. As a script, it is the command.

Specialising builds a kernel for each layer in the background, which few tests are about or last long enough to use.
"""

from math import inf

from clserve.core import compilation, model_loader

# Importing the loader first leaves it the real number, by which it counts a warm-up as many runs.
RUNS_BEFORE_SPECIALISING = model_loader.RUNS_BEFORE_SPECIALISING


def never_specialise():
    compilation.RUNS_BEFORE_SPECIALISING = inf


if __name__ == "__main__":
    from clserve.cli import main

    never_specialise()
    main()
