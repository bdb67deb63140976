name: sst5
source: hub
repo: SetFit/sst5
split: validation
type: score
question: What is the sentiment of this movie review?
options: [very negative, negative, neutral, positive, very positive]
label: [label_text, label]
credit: Stanford Sentiment Treebank, Socher et al. 2013.
