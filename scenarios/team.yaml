name: team
description: How many developers the server supports, and what limits it
steps:
  - kind: team
    developers: auto # or the counts to run, such as [8, 16]
    as: opencode
    context_tokens: [20000, 120000] # a session starts at the first size and is compacted at the second
    growth_tokens: 900 # this and the next four are medians
    output_tokens: 220
    tool_s: 1
    think_s: 30
    calls_per_message: 9
    slo: {ttft_s: 5, decode_tok_s: 20}
    # from: results/tap.json # your own traffic, in place of the sizes and pauses above
