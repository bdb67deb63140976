# No language model: a head on the sentence encoder alone.
kind: none
name: none
