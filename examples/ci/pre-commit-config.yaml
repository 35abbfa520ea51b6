# Copy to .pre-commit-config.yaml, and put in the URL or path of your copy of torchguard.
repos:
  - repo: REPOSITORY_URL
    rev: COMMIT
    hooks:
      - id: torchguard
        # args: [--baseline, torchguard.json, "--"]
