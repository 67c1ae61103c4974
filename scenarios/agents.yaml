name: agents
description: Tool calls, then 1 and 4 agents, with and without their cache
steps:
  - kind: toolcalls
  - kind: loop
    agents: [1, 4] # or auto
    mode: [warm, cold]
    turns: 16
    first_turn_tokens: 2306
    growth_tokens: 1222 # what each turn adds: the response and a tool's output
    output_tokens: 128
  - kind: compatibility
