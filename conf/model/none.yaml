# No language model runs. A classifier is trained on a small sentence encoder's vectors alone.
kind: none
name: none
