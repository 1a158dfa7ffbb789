contract:
  prompt: {user: "Double {{ n }}."}
  output: {schema: {type: object, properties: {twice: {type: integer}, price: {type: number}}, required: [twice]}}
  registries: {/twice: {file: ids.csv, ground: {/price: price}}}
model: {name: doubler, url: "http://127.0.0.1:18999/v1", revision: v1, reasoning: {max_tokens: 8}}
arms: [free]
cases: cases.csv
gates:
  right: {metric: accuracy, min: 1, each: size}
freeze: [model]
lock: served.lock.json
