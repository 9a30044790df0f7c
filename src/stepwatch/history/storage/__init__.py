"""The files of a results folder: asv's, and our records beside them."""
