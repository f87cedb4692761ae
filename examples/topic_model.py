"""BERTopic with nearfield's UMAP and HDBSCAN in place of umap-learn's and hdbscan's.

    pip install bertopic
    python examples/topic_model.py

The documents are the docstrings of four parts of SciPy, and their embeddings are a truncated SVD of tf-idf,
so nothing is downloaded. With sentence-transformers, leave out the embeddings and BERTopic makes its own.
"""

import inspect

import numpy as np
from bertopic import BERTopic
from scipy import linalg, ndimage, signal, stats
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.metrics import homogeneity_score

import nearfield as nf

functions = [
    (part.__name__, getattr(part, name)) for part in (linalg, ndimage, signal, stats) for name in part.__all__
]
parts, documents = np.array(
    [(part, f.__doc__[:600]) for part, f in functions if inspect.isfunction(f) and f.__doc__], object
).T
embeddings = nf.PCA(50, center=False).fit_transform(
    TfidfVectorizer(stop_words="english").fit_transform(documents)
)
is_new = np.arange(len(documents)) % 5 == 0

# BERTopic's own settings. hdbscan's min_samples of 10 leaves out the row itself, which nearfield's counts.
model = BERTopic(
    umap_model=nf.UMAP(n_neighbors=15, n_components=5, min_dist=0.0, metric="cosine", low_memory=False),
    hdbscan_model=nf.HDBSCAN(min_cluster_size=10, min_samples=11, prediction_data=True),
    vectorizer_model=CountVectorizer(stop_words="english"),
)
topics, _ = model.fit_transform(list(documents[~is_new]), embeddings[~is_new])
new_topics, _ = model.transform(list(documents[is_new]), embeddings[is_new])

print(model.get_topic_info()[["Count", "Name"]].to_string(index=False))
for name, found, known in (("fitted", topics, parts[~is_new]), ("new", new_topics, parts[is_new])):
    has_topic = np.array(found) >= 0
    purity = homogeneity_score(known[has_topic], np.array(found)[has_topic])
    print(f"Of the {name} documents, {has_topic.mean():.2f} have a topic, with a homogeneity of {purity:.2f}")
