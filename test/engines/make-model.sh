#!/usr/bin/env bash
# Make a model if it is missing, and print its directory or its GGUF file.
set -euo pipefail
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

model_tools=(python=3.11 numpy gguf safetensors tokenizers)

make_tiny() {
  install_conda model-tools "${model_tools[@]}"
  "$prefix/bin/python" "$script" "$folder"
}

make_parrot() {
  # SGLang's environment has torch, gguf and tokenizers.
  install_wheels sglang "${cpu_torch[@]}"
  "$prefix/bin/python" "$script" "$folder"
}

make_variants() {
  install_conda model-tools "${model_tools[@]}"
  "$prefix/bin/python" "$script" "$tiny/tiny.gguf" "$folder"
}

# A folder is named after its script, so that a change to the script gives a new model.
checksum() { cksum <"$script" | cut -d ' ' -f 1; }

case ${1:-} in
  tiny)
    script=$here/make-tiny-model.py
    folder=$cache/models/$(checksum)
    once "$folder" '' make_tiny
    ;;
  parrot)
    script=$here/make-parrot-model.py
    folder=$cache/models/parrot-$(checksum)
    once "$folder" '' make_parrot
    ;;
  sliding | hybrid)
    tiny=$(bash "$0" tiny)
    script=$here/make-checkpoint-models.py
    folder=$cache/models/checkpoint-$(checksum)-$(basename "$tiny")
    once "$folder" '' make_variants
    folder=$folder/$1
    ;;
  smollm2-135m | smollm2-360m)
    size=${1#smollm2-}
    install_wheels tool-model
    HF_HOME=${HF_HOME:-$cache/huggingface} HF_HUB_DISABLE_TELEMETRY=1 "$prefix/bin/python" "$here/make-smollm2-model.py" \
      "$cache/models/$1.gguf" --model "HuggingFaceTB/SmolLM2-${size^^}-Instruct" >&2
    echo "$cache/models/$1.gguf"
    exit
    ;;
  *) fail "usage: make-model.sh tiny|parrot|sliding|hybrid|smollm2-135m|smollm2-360m" ;;
esac
echo "$folder"
