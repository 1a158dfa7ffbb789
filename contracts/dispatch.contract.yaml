prompt:
  user: "{{ request }}"
output:
  tools: ../fixtures/assistant_tools.py:TOOLS
compare:
  /*/arguments: {casefold: true}
