prompt:
  system: |-
    You sort support tickets, in English or Spanish. Reply in JSON with the order number (or null) and the category.
    billing: charges, payments, cards, prices, refunds, invoices
    shipping: delivery, parcels, couriers, tracking
    technical: the app or website is broken, crashes or is slow
    account: login, password, profile, user account
  examples:
    - {input: {ticket: "I paid too much for order 1502."}, output: {category: billing, order: "1502"}}
    - {input: {ticket: "The screen goes black when I press save."}, output: {category: technical, order: null}}
    - {input: {ticket: "¿Dónde está mi envío?"}, output: {category: shipping, order: null}}
    - {input: {ticket: "I want a different login name."}, output: {category: account, order: null}}
    - {input: {ticket: "Me cobraron de más en el pedido 83517."}, output: {category: billing, order: "83517"}}
    - {input: {ticket: "Order #28460 is a week late."}, output: {category: shipping, order: "28460"}}
    - {input: {ticket: "No recuerdo la clave de mi usuario."}, output: {category: account, order: null}}
    - {input: {ticket: "El sitio web falla y muestra un error."}, output: {category: technical, order: null}}
    - {input: {ticket: "My sign-in is not accepted any more."}, output: {category: account, order: null}}
    - {input: {ticket: "My payment went through, then I was charged again."}, output: {category: billing, order: null}}
  user: "Ticket: {{ ticket }}"
output:
  schema: triage.schema.json
