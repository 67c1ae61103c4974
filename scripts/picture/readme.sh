#!/usr/bin/env bash
# Films docs/run.svg: a real vLLM, whose KV cache holds one agent's context but not those of four.
# Usage: bash scripts/picture/readme.sh [PORT]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
port=${1:-18100}

node scripts/build.mjs
bash test/engines/start.sh vllm "$port" --num-gpu-blocks-override 3072 >/dev/null &
engine=$!
trap 'kill "$engine"' EXIT
until curl --silent --fail --noproxy '*' "http://127.0.0.1:$port/health"; do
  kill -0 "$engine"
  sleep 1
done

node scripts/picture.mjs --out docs/run.svg --size 120x32 --when '1 warm, turn' --moving 20 \
  -- run scripts/picture/cliff.yaml --url "localhost:$port"
