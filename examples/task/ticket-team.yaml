# Run it with: ots-run --config-dir examples task=ticket-team
name: ticket-team
path: data/tickets.csv
state: message
label: team
id: id
type: choice
question: Which team should handle this support ticket?
options:
  account: signing in, passwords, profile and account settings
  billing: charges, invoices, payments and subscriptions
  shipping: deliveries, tracking and parcels
  technical: bugs, crashes and error messages in the app or site
credit: Written for this project by a language model, and model-labelled.
