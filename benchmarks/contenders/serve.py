"""The contender's end of `harness.process`."""

import json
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
        print("\nbenchmark:", time.perf_counter() - start, flush=True)
