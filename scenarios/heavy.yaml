name: heavy
description: "A long recorded coding task: 188 turns, contexts up to 260K tokens"
steps:
  - kind: loop
    profile: heavy.csv # built in, unless this directory has a file of that name
    agents: 1
    mode: warm # cold computes 20M prompt tokens for each agent
