"""Times nearfield beside its peers, with quality beside speed. Run it as `python -m bench`."""
