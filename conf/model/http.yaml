# @package _global_
# Set model.url to a System One server's base URL. A key is read from TYPESAFE_API_KEY.
model:
  name: jev-latest
# A server is measured as it serves. With balanced, each rotation is sent as its own question.
readout:
  orders: written
