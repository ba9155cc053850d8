"""The settings, which are the chart's values.

`root.py` has the top-level keys, and `loading.py` reads a file. The other modules have the groups of values.
`make generate` turns these models into values.yaml, its JSON schema and docs/reference/settings.md.
"""
