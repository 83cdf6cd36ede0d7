"""barrow beside its peers. README.md in this folder gives the method."""
