"""From files and tables, as people save them, to a Study."""
