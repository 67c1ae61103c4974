name: quick
description: "What check runs: tool calls, a short conversation, five clients and integrity"
steps:
  - kind: toolcalls
    plain_reply: true
    parser_probes: editing
  - kind: loop # about 13 s at 7,000 tok/s prefill and 25 tok/s decode
    agents: 1
    mode: [warm, cold]
    turns: 6
    first_turn_tokens: 2048
    growth_tokens: 1000
    output_tokens: 16
  - kind: compatibility
  - kind: integrity
