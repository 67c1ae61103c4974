name: typical
description: "A recorded coding task: 35 turns, contexts up to 66K tokens"
steps:
  - kind: loop
    profile: typical.csv # built in, unless this directory has a file of that name
    agents: [1, 4]
    mode: warm # cold computes 1.8M prompt tokens for each agent
