# A contract: the prompt for one call of the model, and the format that its output must have.
prompt:
  system: You read product reviews, and say in JSON whether each is positive or negative.
  examples:
    - {input: {review: "Broke after two days."}, output: {sentiment: negative}}
    - {input: {review: "Works perfectly, and it looks great."}, output: {sentiment: positive}}
    - {input: {review: "Comfortable and well made."}, output: {sentiment: positive}}
    - {input: {review: "Slow, noisy and overpriced."}, output: {sentiment: negative}}
  user: "Review: {{ review }}"
output:
  schema:
    type: object
    properties:
      sentiment: {enum: [positive, negative]}
    required: [sentiment]
    additionalProperties: false
