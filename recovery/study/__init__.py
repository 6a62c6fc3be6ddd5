"""Loading a study's YAML and overrides as typed cells.

`source` finds the file, `overrides` parses Hydra's grammar, `composition` applies defaults lists
and config groups, and `grid` expands the sweep. `settings`, `checks`, `precision` and `scope`
declare the keys of a study file, from which `json_schema` generates a JSON Schema. `schema` has the
loaded `Study` with its cells, and `loading` runs these steps.
"""
