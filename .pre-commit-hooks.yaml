- id: torchguard
  name: torchguard
  description: Finds mistakes with PyTorch's global state in Python files and notebooks.
  entry: torchguard check
  # A file's name may begin with a dash.
  args: ["--"]
  language: python
  types_or: [python, jupyter]
  # Parallel batches would each parse the same imports, and overwrite each other's cache.
  require_serial: true
  minimum_pre_commit_version: "2.9.2"
