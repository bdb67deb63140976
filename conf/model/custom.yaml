# Any other model. Set model.repo to its Hugging Face id or its folder.
repo: null
