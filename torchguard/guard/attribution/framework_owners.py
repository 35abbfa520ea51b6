"""Functions of frameworks that apply their user's own request, as ``Trainer(deterministic=True)``.

They are owners by default, and are reported only for replacing what the program itself has chosen.
Each entry has the form of the `owners` setting.
"""

_LIGHTNING = ("pytorch_lightning", "lightning.pytorch")
_FABRIC = ("lightning_fabric", "lightning.fabric")

DEFAULT_OWNERS = (
    "accelerate.state:AcceleratorState.__init__",
    "accelerate.utils.random:set_seed",
    "ignite.engine.deterministic:DeterministicEngine",
    "monai.utils.misc:set_determinism",
    "stable_baselines3.common.utils:set_random_seed",
    "transformers.trainer_utils:enable_full_determinism",
    "transformers.trainer_utils:set_seed",
    "transformers.training_args:TrainingArguments.__post_init__",
    "transformers.utils.import_utils:enable_tf32",
    *(f"{home}.trainer.connectors.accelerator_connector:_set_torch_flags" for home in _LIGHTNING),
    *(f"{home}.utilities.seed:seed_everything" for home in _FABRIC),
    *(
        f"{home}.strategies.launchers.multiprocessing:_GlobalStateSnapshot.restore"
        for home in (*_LIGHTNING, *_FABRIC)
    ),
)
