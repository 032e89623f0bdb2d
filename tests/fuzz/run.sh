#!/usr/bin/env bash
# Usage: run.sh BUILD_FOLDER PARSER. Fuzzes one parser, and goes on from the inputs that earlier runs found useful.
set -euo pipefail
parser=$2
here=$(dirname "${BASH_SOURCE[0]}")
seeds=$here/corpus/$parser
work=$1/fuzzing/$parser
[[ -d $seeds ]] || { echo "no parser is called $parser: see $here/corpus" >&2 && exit 2; }
mkdir -p "$work/inputs"

# Each input is written to a file, which is many times faster in memory.
SERVE_FUZZ_SCRATCH=$(mktemp --directory --tmpdir="$([[ -w /dev/shm ]] && echo /dev/shm)")
trap 'rm -rf "$SERVE_FUZZ_SCRATCH"' EXIT
export SERVE_FUZZ_SCRATCH SERVE_FUZZ_PARSER=$parser

if "$1/tests/fuzz/fuzz" -max_total_time="${SERVE_FUZZ_SECONDS:-300}" -timeout=25 -max_len=4096 \
  -dict="$here/extremes.dict" -artifact_prefix="$work/" "$work/inputs" "$seeds" 2>"$work/log"; then
  echo "$parser: no finding. $(tail -n 1 "$work/log")"
else
  echo "$parser: a finding; see $work/log. Once it is mended, add its input to $seeds" >&2
  exit 1
fi
