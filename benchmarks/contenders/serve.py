"""The contender's end of `harness.process`."""

import json
import resource
import sys
import time
from collections.abc import Callable
from typing import Any


def serve(prepare: Callable[..., Callable[[], Any]]) -> None:
    """Prepare the work named on the command line, then time one run for each line of input."""
    run = prepare(**json.loads(sys.argv[1]))
    print("\nbenchmark: ready", flush=True)
    for _ in sys.stdin:
        start = time.perf_counter()
        run()
        seconds, peak = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF)
        mib = peak.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        print("\nbenchmark:", seconds, mib, flush=True)
