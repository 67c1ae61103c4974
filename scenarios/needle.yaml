name: needle
description: Whether the model finds three codes in contexts of 64K to 1M tokens
steps:
  - kind: needle
    contexts: [65536, 131072, 262144, 524288, 1048576]
    depths: [0.1, 0.5, 0.9]
    reserve_tokens: 8192 # left for the response, reasoning included
