prompt:
  system: |-
    Choose the tool for the request, and reply in JSON.
    weather(city): the forecast for a city
    timer(minutes): start a countdown
    translate(language): translate into a language
    none: for any other request
  examples:
    - {input: {request: "Is it snowing in Oslo?"}, output: {tool: weather, city: Oslo}}
    - {input: {request: "Book me a taxi."}, output: {tool: none}}
    - {input: {request: "Avísame en 3 minutos."}, output: {tool: timer, minutes: 3}}
    - {input: {request: "How do you say cat in Polish?"}, output: {tool: translate, language: Polish}}
    - {input: {request: "¿Quién escribió esa novela?"}, output: {tool: none}}
    - {input: {request: "What is the square root of 81?"}, output: {tool: none}}
  user: "Request: {{ request }}"
output:
  pydantic: ../fixtures/tool_calls.py:ToolCall
abstain: {at: /tool, value: none}
compare:
  "": {casefold: true}
