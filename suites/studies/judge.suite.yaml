# How far can a small model be trusted as a judge? The pairs and the cases are model-written and model-labelled.
contract:
  prompt:
    system: Say in a few words what was bought. Reply in JSON.
    examples:
      - {input: {note: "Paid 12.40 at the chemist for plasters."}, output: {purchase: plasters}}
    user: "{{ note }}"
  output:
    schema: {type: object, properties: {purchase: {type: string, maxLength: 60}}, required: [purchase]}
  compare:
    /purchase: {casefold: true, judge: "Do both describe the same purchase?"}
model: HuggingFaceTB/SmolLM2-360M-Instruct
judge:
  model: HuggingFaceTB/SmolLM2-1.7B-Instruct
  checks: judge-checks.csv
decoding: {max_tokens: 32}
cases:
  - {id: cab, input: {note: "Cab from the hotel to the station, 18 euros."}, expect: {purchase: a taxi ride}}
  - {id: ink, input: {note: "The printer ran dry, so I got two cartridges for 31.00."}, expect: {purchase: printer ink}}
  - {id: bike, input: {note: "Spent 240 on a second-hand bike."}, expect: {purchase: a used bicycle}}
  - {id: lunch, input: {note: "Sandwiches for everyone at noon, 56.20."}, expect: {purchase: lunch}}
  - {id: fuel, input: {note: "Filled the tank with petrol for 64.10."}, expect: {purchase: fuel}}
  - {id: room, input: {note: "Two nights at the Harbour Inn came to 190."}, expect: {purchase: a hotel stay}}
gates:
  right: {metric: accuracy}
lock: judge.lock.json
