name: kv-transfer
description: Prefill at --url, and pull the KV cache at --dst-url
steps:
  - kind: kv-transfer
    connector: nixl # or mooncake
    input_tokens: [512, 1024, 2048, 4096, 8192, 16384, 32768, 65536, 131072]
    repeats: 5
    # kv_bytes_per_token: 98304 # for GB/s: 2 × layers × KV heads × head size × bytes a value
