"""Where features come from: a local model, Ray, a server or an encoder, and their store."""
