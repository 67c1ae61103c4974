name: capacity
description: How many agents keep their cache and run at once
steps:
  - kind: loop
    agents: auto
    search_only: true
    mode: warm
    turns: 16 # the search uses the context of the last turn
    first_turn_tokens: 2306
    growth_tokens: 1222
    output_tokens: 128
    # slo: {ttft_s: 2, decode_tok_s: 20}
