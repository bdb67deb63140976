# Run it with: ots-run --config-dir examples task=ticket-refund
name: ticket-refund
path: data/tickets.csv
state: message
label: refund
id: id
type: noul
question: Does the customer ask for money back?
credit: Written for this project by a language model, and model-labelled.
