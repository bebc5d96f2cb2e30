"""clserve, except that networks keep their general kernels. As a script, it is the command.

Specialising builds a kernel for each layer in the background, which few tests are about or last long enough to use.
"""

from math import inf

from clserve.engine import compilation, engine, service  # noqa: F401

# The service and its parts are imported first, so that they keep the real number, which they add to counts of runs.
RUNS_BEFORE_SPECIALISING = engine.RUNS_BEFORE_SPECIALISING


def never_specialise():
    compilation.RUNS_BEFORE_SPECIALISING = inf


if __name__ == "__main__":
    from clserve.cli import main

    never_specialise()
    main()
