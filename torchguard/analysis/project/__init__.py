"""Analysis across modules: a cacheable summary of each, and lookups along the import graph."""
