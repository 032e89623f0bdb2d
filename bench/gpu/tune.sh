#!/usr/bin/env bash
# Checks, tunes and measures the back end `cuda` on this machine's GPU, in under eight minutes. `./dev gpu-tune` puts it
# in a bundle with all that it needs but the driver and cuBLAS.
#
# Usage: tune.sh [FOLDER FOR THE RESULTS]
# With REHEARSAL=1 every part is made small enough for the tests' emulation.
set -uo pipefail
bundle=$(dirname "$(realpath --no-symlinks "${BASH_SOURCE[0]}")")
results=$(realpath -m "${1:-$bundle/results}")
if [[ -d $results && -n $(ls -A "$results") ]]; then
  echo "tune.sh: $results has earlier results; name another folder" >&2
  exit 2
fi

all_seconds=470
tiny=$bundle/tests/data/tiny-qwen3.5
tests=('--run_test=*')
retests=('--run_test=models/bf16_agrees_with_transformers')
engine=(--backend cuda --model qwen3.5-4b)
pool=()
steps=()
probe=(--seconds 15)
# Scheme, input and output tokens, requests and any flag. The last is the published one, and fills the pool of an H100.
floods=("bf16 256 128 1000" "bf16 256 128 1000 --async-scheduling" "int4 256 128 1000" "bf16 1024 128 500" "bf16 8192 1024 192")
if [[ -n ${REHEARSAL:-} ]]; then
  tests=(--run_test=codes)
  retests=("${tests[@]}")
  engine=(--backend cuda --model "$tiny" --max-num-seqs 2 --max-num-batched-tokens 16)
  pool=(--cache-memory 16MiB)
  steps=(--model "$tiny" --limit-side 64 --repeats 1 --steps 1 --context 2 --prefill 17 --decode 1)
  probe=(--seconds 1 --max-model-len 32)
  floods=("bf16 8 2 2" "bf16 8 2 2 --async-scheduling")
fi
failed=()

# Only our own programs get the bundle's libraries.
bundled=(env "SERVE_SOURCE_DIR=$bundle" "LD_LIBRARY_PATH=$bundle/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}")

# part SECONDS TITLE COMMAND...: a part that fails or runs out of time does not stop the others.
part() {
  local limit=$(($1 < all_seconds - SECONDS ? $1 : all_seconds - SECONDS)) status=124
  printf '\n== %s (at %s s)\n' "$2" "$SECONDS"
  if ((limit > 0)); then
    timeout --kill-after 2 "$limit" "${@:3}"
    status=$?
  fi
  if ((status == 124 || status == 137)); then
    failed+=("$2, which ran out of time")
  elif ((status != 0)); then
    failed+=("$2")
  fi
}

flood() {
  local name=flood-$1-$2-$3${5:-}
  part $(($2 > 1024 ? 90 : 25)) "$4 requests in $1, of $2 tokens in and $3 out${5:+, with $5}" "${bundled[@]}" "$bundle/servelab" bench \
    "${engine[@]}" "${pool[@]}" --quant "$1" --input-len "$2" --output-len "$3" --num-prompts "$4" "${@:5}" \
    --result-filename "$results/$name.json" --step-log "$results/$name.steps.jsonl"
}

sanitize() {
  # It cannot attach in some containers, and then reports an error whatever the program does.
  if ! command -v compute-sanitizer >/dev/null || ((SECONDS > all_seconds - 20)) ||
    [[ $(timeout 15 "${bundled[@]}" compute-sanitizer "$bundle/test_gpu" --run_test=codes 2>&1) == *"not supported"* ]]; then
    printf '\ncompute-sanitizer is not run: it is missing, it does not support this device, or no time is left\n'
    return
  fi
  for tool in memcheck racecheck synccheck; do
    part 40 "$tool" "${bundled[@]}" compute-sanitizer --tool "$tool" --error-exitcode 1 "$bundle/test_gpu" \
      '--run_test=mixers:sampling/a_penalty*:products/every_form*'
  done
}

run_all() {
  part 80 "Kernels and small models" "${bundled[@]}" "$bundle/test_gpu" "${tests[@]}" --log_level=message
  part 120 "The variants" "${bundled[@]}" "$bundle/bench_gpu" "${steps[@]}" --tune "$results/tuning.txt"
  if [[ -f $results/tuning.txt ]]; then bundled+=("SERVE_CUDA_TUNING=$(<"$results/tuning.txt")"); fi
  part 20 "Small models under the winners" "${bundled[@]}" "$bundle/test_gpu" "${retests[@]}"
  part 60 "Whole steps" "${bundled[@]}" "$bundle/bench_gpu" "${steps[@]}"
  part 35 "A device profile" "${bundled[@]}" "$bundle/servelab" calibrate "${engine[@]}" "${probe[@]}" \
    --out "$results/gpu.toml" --residuals "$results/residuals.csv"
  for load in "${floods[@]}"; do
    read -ra words <<<"$load"
    flood "${words[@]}"
  done
  if [[ -z ${REHEARSAL:-} ]]; then
    if command -v python3 >/dev/null; then part 60 transformers python3 "$bundle/transformers_peer.py"; fi
    sanitize
  fi
  if ((${#failed[@]} > 0)); then
    printf '\nFailed: %s\n' "${failed[@]}"
    return 1
  fi
  printf '\nPassed in %s s. The results are in %s\n' "$SECONDS" "$results"
}

# Without a GPU, this says why in one line.
timeout 60 "${bundled[@]}" "$bundle/servelab" bench --backend cuda --model "$tiny" --num-prompts 1 --input-len 8 \
  --output-len 2 --max-num-seqs 1 --max-num-batched-tokens 8 --cache-memory 16MiB >/dev/null || exit 2
mkdir -p "$results" || exit 2
run_all 2>&1 | tee "$results/report.txt"
