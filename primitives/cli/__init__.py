"""The command line: explain, check and time a problem that is written as for benchdnn."""
