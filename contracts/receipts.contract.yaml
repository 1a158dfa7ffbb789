prompt:
  system: |-
    Read the receipt. Reply in JSON with the shop, the currency and the total as a plain number.
    Shops in Colombia use COP, with a dot between thousands. In Europe a comma marks the cents.
  examples:
    - input: {receipt: "Tienda La Palma, Cali. Arroz $8.900. Aceite $14.600. Total $23.500"}
      output: {shop: Tienda La Palma, currency: COP, total: 23500}
    - input: {receipt: "Corner Books, Boston. Subtotal $18.00. Tax $1.13. Total $19.13"}
      output: {shop: Corner Books, currency: USD, total: 19.13}
    - input: {receipt: "Möbel Nord, Kiel. Tisch 1.150,00 €. Lieferung 49,50 €. Summe 1.199,50 €"}
      output: {shop: Möbel Nord, currency: EUR, total: 1199.50}
    - input: {receipt: "Frutería Don Juan, Medellín. Mango $6.300. Total $6.300"}
      output: {shop: Frutería Don Juan, currency: COP, total: 6300}
    - input: {receipt: "Café Lune, Paris. Tarte 5,40 €. Thé 3,20 €. Total 8,60 €"}
      output: {shop: Café Lune, currency: EUR, total: 8.60}
    - input: {receipt: "Pine Garage, Reno. Oil change $42.00. Total $42.00. Cash $50.00"}
      output: {shop: Pine Garage, currency: USD, total: 42.00}
  user: "{{ receipt }}"
output:
  schema:
    type: object
    properties:
      shop: {type: string, maxLength: 40}
      currency: {enum: [USD, COP, EUR]}
      total: {type: number, minimum: 0, maximum: 1000000000, multipleOf: 0.01}
    required: [shop, currency, total]
    additionalProperties: false
compare:
  /shop: {casefold: true, strip: true}
