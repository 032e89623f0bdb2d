#!/usr/bin/env bash
# Checks and measures the back end `cuda` on this machine's GPU. `./dev gpu-check` puts it in a bundle with all that it
# needs but the driver and cuBLAS. Usage: check.sh [FOLDER FOR THE RESULTS]
set -uo pipefail
bundle=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
results=$(realpath -m "${1:-$bundle/results}")
mkdir -p "$results" || exit 2
failed=()

# Only our own programs get the bundle's libraries.
bundled() {
  SERVE_SOURCE_DIR=$bundle LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
}

# part TITLE COMMAND...
part() {
  printf '\n== %s (at %s s)\n' "$1" "$SECONDS"
  "${@:2}" || failed+=("$1")
}

sanitize() {
  if ! command -v compute-sanitizer >/dev/null; then
    echo "compute-sanitizer is not installed, so it is not run"
    return 0
  fi
  # It cannot attach in some containers, and then reports an error whatever the program does.
  if [[ $(bundled compute-sanitizer "$bundle/test_gpu" --run_test=codes 2>&1) == *"Device not supported"* ]]; then
    echo "compute-sanitizer does not support this device, so it is not run"
    return 0
  fi
  local status=0 kernels=mixers:sampling/a_penalty\*:products/every_form\*
  bundled compute-sanitizer --tool memcheck --error-exitcode 1 "$bundle/test_gpu" \
    --run_test="$kernels:models/bf16_agrees_with_transformers,codecs_of\*" || status=1
  for tool in racecheck synccheck; do
    bundled compute-sanitizer --tool "$tool" --error-exitcode 1 "$bundle/test_gpu" --run_test="$kernels" || status=1
  done
  return "$status"
}

flood() {
  for quant in bf16 int4; do
    bundled "$bundle/servelab" bench --backend cuda --quant "$quant" --input-len 256 --output-len 128 --num-prompts 1000 \
      --result-filename "$results/flood-$quant.json" || return 1
  done
}

peer() {
  if command -v python3 >/dev/null; then python3 "$bundle/transformers_peer.py"; fi
}

check() {
  # Without a GPU, this says why in one line.
  bundled "$bundle/servelab" bench --backend cuda --model "$bundle/tests/data/tiny-qwen3.5" --num-prompts 1 \
    --input-len 8 --output-len 2 --cache-memory 16MiB >/dev/null || return 2
  part "Kernels and small models" bundled "$bundle/test_gpu" --log_level=message
  part "compute-sanitizer" sanitize
  part "Speed" bundled "$bundle/bench_gpu"
  part "The flood" flood
  part "transformers" peer
  part "A device profile" bundled "$bundle/servelab" calibrate --backend cuda --seconds 15 \
    --out "$results/gpu.toml"
  if ((${#failed[@]} > 0)); then
    printf '\nFailed: %s\n' "${failed[@]}"
    return 1
  fi
  printf '\nPassed in %s s. The results are in %s\n' "$SECONDS" "$results"
}

check 2>&1 | tee "$results/report.txt"
