# Set model.url to a System One server's base URL. A key is read from TYPESAFE_API_KEY.
name: jev-latest
