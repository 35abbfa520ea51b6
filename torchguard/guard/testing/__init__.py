"""The guard inside a test run: writes go through, and each period answers for what it leaves."""
