"""The records that commands return, and that every form of a report is made from."""
