# Set model.repo to a hub id or a folder.
repo: null
