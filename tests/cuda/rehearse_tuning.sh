#!/usr/bin/env bash
# Runs the script of `./dev gpu-tune` from end to end, on programs that are linked with the emulation.
# Usage: rehearse_tuning.sh SERVELAB TEST_GPU BENCH_GPU
set -euo pipefail
source=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../..")
bundle=$(mktemp -d)
trap 'rm -rf "$bundle"' EXIT
ln -s "$1" "$bundle/servelab"
ln -s "$2" "$bundle/test_gpu"
ln -s "$3" "$bundle/bench_gpu"
ln -s "$source/tests" "$source/bench/gpu/tune.sh" "$bundle"

REHEARSAL=1 "$bundle/tune.sh"
cd "$bundle/results"
grep -q '^{"an emulated GPU", "' report.txt
# The floods ran under the winners, and the simulator takes the profile.
grep -qF "$(<tuning.txt)\"" flood-bf16-8-2.json
test -s flood-bf16-8-2.steps.jsonl
"$1" bench --backend sim --device ./gpu.toml --model "$source/tests/data/tiny-qwen3.5" --num-prompts 2 --input-len 8 \
  --output-len 2 >/dev/null
