#!/usr/bin/env bash
# Times jaxrl on the device that JAX finds, then checks its path there. Needs the test extra.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/accelerator}
mkdir -p "$out"

python benchmarks/ppo.py --work wide 2048-seeds --rounds 3 --json "$out/ppo.json"
python benchmarks/gae.py --shapes 128x4096 512x16384 --json "$out/gae.json"
XLA_FLAGS= python -m pytest -n 4 --dist load tests/training/test_{accelerator,platforms}.py
