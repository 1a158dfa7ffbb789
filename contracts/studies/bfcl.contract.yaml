prompt: {messages: chat}
output:
  per_case: ../../fixtures/bfcl.py:output
compare:
  /*/arguments: {casefold: true, strip: true, exact: true}
