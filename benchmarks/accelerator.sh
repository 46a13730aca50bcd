#!/usr/bin/env bash
# Checks the accelerator's path on the device that JAX finds, then times it. Needs the test extra.
set -euo pipefail
cd "$(dirname "$0")/.."
out=${1:-runs/accelerator}
mkdir -p "$out"

XLA_FLAGS= python -m pytest -n 4 --dist load tests/training/test_accelerator.py
python benchmarks/gae.py --shapes 128x4096 512x16384 --json "$out/gae.json"
python benchmarks/ppo.py --work wide 2048-seeds --rounds 3 --json "$out/ppo.json"
