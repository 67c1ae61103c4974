name: integrity
description: "Is the output correct at depth, after a cache hit and in a batch?"
steps:
  - kind: integrity
