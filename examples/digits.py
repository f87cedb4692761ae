"""Writes scikit-learn's handwritten digits (UCI; Alpaydin and Kaynak) into a folder, for `nearfield map`."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
images, digits = load_digits(return_X_y=True)
np.save(folder / "digits.npy", images.astype(np.float32))
np.save(folder / "labels.npy", digits)
