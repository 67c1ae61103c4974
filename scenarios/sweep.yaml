name: sweep
description: Batch time by prompts, samples, prompt logprobs and prompt reuse
steps:
  - kind: sweep
    api: openai # or tinker
    prompt_len: 32000
    gen_max_tokens: 256
    n_prompts: [1, 2, 4, 8]
    n_samples: [1, 2, 4, 8]
    prompt_logprobs: [0, 1]
    prompt_reuse: [same_prompt, unique_prompts]
    repeats: 1
