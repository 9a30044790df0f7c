"""Starting the processes of a side, and talking to them."""
