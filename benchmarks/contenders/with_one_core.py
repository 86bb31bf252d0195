"""jaxenv held to one core, on Linux."""

import os

from worker import serve

if __name__ == "__main__":
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    from with_jaxenv import prepare  # only now, as JAX counts the cores that it may use

    serve(prepare)
