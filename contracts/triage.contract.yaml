prompt:
  system: |
    You sort support tickets, in English or Spanish. Reply in JSON with the category and the order number.
    billing: charges, payments, prices, refunds, invoices
    shipping: delivery, parcels, couriers, tracking
    technical: bugs, errors, crashes, things that do not work
    account: login, password, profile, user account
    The order is null when the ticket has no order number.
  examples:
    - {input: {ticket: "I paid too much for order 1502."}, output: {category: billing, order: "1502"}}
    - {input: {ticket: "The screen goes black when I press save."}, output: {category: technical, order: null}}
    - {input: {ticket: "¿Dónde está mi envío?"}, output: {category: shipping, order: null}}
    - {input: {ticket: "I want a different login name."}, output: {category: account, order: null}}
    - {input: {ticket: "Hay un cargo extraño en mi recibo."}, output: {category: billing, order: null}}
    - {input: {ticket: "Order 28 is a week late."}, output: {category: shipping, order: "28"}}
    - {input: {ticket: "No recuerdo la clave de mi usuario."}, output: {category: account, order: null}}
    - {input: {ticket: "El sitio falla al abrir el pedido 614."}, output: {category: technical, order: "614"}}
  user: "Ticket: {{ ticket }}"
output:
  schema: triage.schema.json
