prompt:
  system: |-
    Choose the tool for the request, and reply in JSON.
    weather(city): rain, snow, temperature or the forecast
    timer(minutes): a countdown or an alarm
    translate(language): words in another language
    other: anything else
  examples:
    - {input: {request: "Book me a taxi."}, output: {tool: none}}
    - {input: {request: "Is it snowing in Oslo?"}, output: {tool: weather, city: Oslo}}
    - {input: {request: "Avísame en 3 minutos."}, output: {tool: timer, minutes: 3}}
    - {input: {request: "How do you say cat in Polish?"}, output: {tool: translate, language: Polish}}
    - {input: {request: "¿Quién escribió esa novela?"}, output: {tool: none}}
    - {input: {request: "Start a ten minute countdown."}, output: {tool: timer, minutes: 10}}
    - {input: {request: "Open the garage door."}, output: {tool: none}}
    - {input: {request: "Translate good night into Greek."}, output: {tool: translate, language: Greek}}
    - {input: {request: "¿Hace frío en Bogotá?"}, output: {tool: weather, city: Bogotá}}
  user: "Request: {{ request }}"
output:
  pydantic: ../fixtures/tool_calls.py:ToolCall
abstain: {at: /tool, value: none}
align:
  /tool: {values: {none: other}}
compare:
  "": {casefold: true}
