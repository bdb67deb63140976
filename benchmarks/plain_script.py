"""What a user would write without ots: sentence-transformers and logistic regression.

python -m benchmarks.plain_script ENCODER CLASSIFIER.pickle ROWS.csv ANSWERS.csv
"""

import pickle
import sys
from pathlib import Path

import pandas as pd
from sentence_transformers import SentenceTransformer

if __name__ == "__main__":
    name, fitted, source, output = sys.argv[1:]
    encoder = SentenceTransformer(name, local_files_only=True)
    classifier = pickle.loads(Path(fitted).read_bytes())
    rows = pd.read_csv(source)
    probabilities = classifier.predict_proba(encoder.encode(rows["text"].tolist()))
    rows["intent_answer"] = classifier.classes_[probabilities.argmax(axis=1)]
    rows["intent_probability"] = probabilities.max(axis=1)
    rows.to_csv(output, index=False)
