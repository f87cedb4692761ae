"""PCA. `estimator` imports scikit-learn, so it is left until it is used."""
