prompt:
  system: |-
    Read the receipt. Reply in JSON with the shop, the currency and the total as a plain number.
    In Colombia and in most of Europe a dot separates thousands, and a comma marks the decimals.
  examples:
    - input: {receipt: "Corner Books, Boston. Subtotal $18.00. Tax $1.13. Total $19.13"}
      output: {shop: Corner Books, currency: USD, total: 19.13}
    - input: {receipt: "Tienda La Palma, Cali. Arroz $8.900. Aceite $14.600. Total $23.500"}
      output: {shop: Tienda La Palma, currency: COP, total: 23500}
    - input: {receipt: "Möbel Nord, Kiel. Tisch 1.150,00 €. Lieferung 49,50 €. Summe 1.199,50 €"}
      output: {shop: Möbel Nord, currency: EUR, total: 1199.5}
  user: "{{ receipt }}"
output:
  schema:
    type: object
    properties:
      shop: {type: string, maxLength: 40}
      currency: {enum: [USD, COP, EUR]}
      total: {type: number, minimum: 0}
    required: [shop, currency, total]
    additionalProperties: false
compare:
  /shop: {casefold: true, strip: true}
