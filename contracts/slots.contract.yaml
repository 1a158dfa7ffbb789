# The prompt and the classes are the application's own, so an edit to either is tested as it will ship.
prompt: {code: ../fixtures/travel_app.py:build_messages}
output: {pydantic: ../fixtures/travel_app.py:Trip}
compare:
  /slots: {unordered: true}
  /slots/*/text: {casefold: true, similar: 0.85}
