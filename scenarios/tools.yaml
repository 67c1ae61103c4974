name: tools
description: The tool-call checks alone, three times each, and the ten probes of the tool parser
steps:
  - kind: toolcalls
    repeats: 3
    parser_probes: all
