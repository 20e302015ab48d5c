"""The `check` command's parts: its runs, its baseline and its verdict."""
