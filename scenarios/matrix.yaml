name: matrix
description: Throughput and latency by input size, output size and concurrency
steps:
  - kind: matrix
    rounds: 3
    # slo: {ttft_s: 2, decode_tok_s: 20}
    cases: # rate (requests a second) can be set with concurrency, or instead of it
      - {name: short-c1, input_tokens: 128, output_tokens: 128, concurrency: 1, num_prompts: 8}
      - {name: short-c4, input_tokens: 128, output_tokens: 128, concurrency: 4, num_prompts: 16}
      - {name: short-c8, input_tokens: 128, output_tokens: 128, concurrency: 8, num_prompts: 32}
      - {name: short-c16, input_tokens: 128, output_tokens: 128, concurrency: 16, num_prompts: 64}
      - {name: short-c32, input_tokens: 128, output_tokens: 128, concurrency: 32, num_prompts: 128}
      - {name: rag4k-c1, input_tokens: 4096, output_tokens: 256, concurrency: 1, num_prompts: 4}
      - {name: rag4k-c4, input_tokens: 4096, output_tokens: 256, concurrency: 4, num_prompts: 8}
      - {name: rag4k-c8, input_tokens: 4096, output_tokens: 256, concurrency: 8, num_prompts: 16}
      - {name: rag4k-c16, input_tokens: 4096, output_tokens: 256, concurrency: 16, num_prompts: 32}
      - {name: agent8k-c1, input_tokens: 8192, output_tokens: 1024, concurrency: 1, num_prompts: 4}
      - {name: agent8k-c4, input_tokens: 8192, output_tokens: 1024, concurrency: 4, num_prompts: 8}
      - {name: agent8k-c8, input_tokens: 8192, output_tokens: 1024, concurrency: 8, num_prompts: 16}
      - {name: agent8k-c16, input_tokens: 8192, output_tokens: 1024, concurrency: 16, num_prompts: 32}
      - {name: rag16k-c1, input_tokens: 16384, output_tokens: 256, concurrency: 1, num_prompts: 4}
      - {name: rag16k-c4, input_tokens: 16384, output_tokens: 256, concurrency: 4, num_prompts: 8}
      - {name: rag16k-c8, input_tokens: 16384, output_tokens: 256, concurrency: 8, num_prompts: 16}
      - {name: decode2k-c1, input_tokens: 128, output_tokens: 2048, concurrency: 1, num_prompts: 4}
      - {name: decode2k-c4, input_tokens: 128, output_tokens: 2048, concurrency: 4, num_prompts: 8}
      - {name: decode2k-c8, input_tokens: 128, output_tokens: 2048, concurrency: 8, num_prompts: 16}
      - {name: history-c1, input_tokens: 128, output_tokens: 64, concurrency: 1, num_prompts: 32}
      - {name: history-c4, input_tokens: 128, output_tokens: 64, concurrency: 4, num_prompts: 64}
      - {name: history-c8, input_tokens: 128, output_tokens: 64, concurrency: 8, num_prompts: 128}
