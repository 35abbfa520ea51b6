"""The native functions of torch that open a file for writing. Python's audit events miss them."""

NATIVE_WRITERS = (
    "_C.PyTorchFileWriter.__init__",  # torch.save, torch.export.save, torch.package
    "_C.ScriptModule.save",
    "_C.ScriptModule._save_for_mobile",
    "_C.ScriptFunction.save",
)
"""Methods below `torch`, each with the path as its first argument."""
