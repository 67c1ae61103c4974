name: agents
description: The default loop, warm only, for the picture in the readme
steps:
  - kind: loop
    agents: [1, 4]
    mode: warm
