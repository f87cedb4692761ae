"""The main job: a map of the rows, with their topics, duplicates and outliers."""
