"""What each kind of result is called."""

RESULTS = {
    "initial": "initial parameters",
    "evaluation": "outputs in evaluation",
    "outputs": "outputs",
    "samples": "samples",
    "loss": "losses",
    "metrics": "metrics",
    "gradients": "gradients",
    "parameters": "updated parameters",
    "buffers": "buffers",
    "weights": "weights that the program updates itself",
    "saved": "saved weights",
}
