"""The public surface is a promise. These lists may grow, and never shrink or change."""

import inspect
import re

import pytest

import torchguard
from torchguard.cli import main
from torchguard.model.config_file import find_config
from torchguard.model.pytorch.catalogue import SWITCHES
from torchguard.model.rules.registry import RULES
from torchguard.report.formats import FORMATS

FUNCTIONS = {
    "allow": "(rule, /, *more)",
    "flags": "(**switches)",
    "generator": "(name, *, per_rank=False, device='cpu')",
    "load_rng_state": "(saved, *, any_rank=False)",
    "rng_state": "()",
    "seed": "(seed, *, per_rank=False)",
    "seeded": "(seed, *, per_rank=False)",
    "set_flags": "(**switches)",
    "state": "()",
}
COMMANDS = {
    "check": "--strict --select --ignore --no-cache --fix --diff --baseline --update-baseline"
    " --format --output",
    "run": "--mode --seed --deterministic --trace --steps --detail",
    "repro": "--steps --against --vary --keep --timeout --format --output",
    "parity": "--against --save --reference --steps --keep --timeout --format --output",
    "report": "--baseline --update-baseline --format --output",
    "diff": "--format --output",
    "explain": "",
    "doctor": "",
}
RULE_IDS = """
    conflicting-flags leaked-mode
    frozen-flag unscoped-flag import-side-effect unknown-flag flags-disables-backend
    flags-resets-others inert-context tf32-api-mix leaked-flag dataclass-default shared-default
    partial-seed global-reseed missing-generator duplicate-stream missing-set-epoch rank-split
    spawn-resets-flags lost-rng-state unseeded-generator late-seed rng-in-backward
    unused-ignore
    unstable-seed
"""
KEYWORDS = """
    cudnn_enabled cudnn_benchmark cudnn_benchmark_limit cudnn_deterministic cudnn_allow_tf32
    cudnn_depthwise_kernel fp32_precision cudnn_fp32_precision cudnn_conv_fp32_precision
    cudnn_rnn_fp32_precision cuda_matmul_fp32_precision cuda_matmul_allow_tf32
    cuda_matmul_allow_fp16_reduced_precision_reduction
    cuda_matmul_allow_bf16_reduced_precision_reduction cuda_matmul_allow_fp16_accumulation
    cuda_matmul_prefer_cublaslt_grouped_gemm mkldnn_enabled mkldnn_deterministic mkldnn_allow_tf32
    mkldnn_fp32_precision mkldnn_matmul_fp32_precision mkldnn_conv_fp32_precision
    mkldnn_rnn_fp32_precision miopen_immediate quantized_engine opt_einsum_enabled
    opt_einsum_strategy nnpack_enabled mha_fastpath_enabled flash_sdp math_sdp mem_efficient_sdp
    cudnn_sdp fp16_bf16_reduction_math_sdp preferred_blas_library preferred_linalg_library
    preferred_rocm_fa_library float32_matmul_precision deterministic_algorithms
    fill_uninitialized_memory default_dtype default_device detect_anomaly
    swap_module_params_on_conversion overwrite_module_params_on_conversion
"""
SETTINGS = """
    [tool.torchguard]
    mode = "warn"
    strict = true
    select = ["partial-seed"]
    ignore = ["frozen-flag"]
    owners = ["app.setup", "app.launchers.*", "app.util:go_fast"]
    exclude = ["third_party/"]
    per-file-ignores = { "notebooks/*" = ["global-reseed"] }
    flags = { cudnn_benchmark = false }
"""


def test_the_python_api():
    assert set(torchguard.__all__) == {*FUNCTIONS, "Violation"}
    assert issubclass(torchguard.Violation, RuntimeError)
    for name, expected in FUNCTIONS.items():
        parameters = inspect.signature(getattr(torchguard, name)).parameters.values()
        bare = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        assert str(inspect.Signature(bare)) == expected
    keys = {"versions", "devices", "initial_seed", "seeds", "switches", "threads", "environment"}
    assert keys <= torchguard.state().keys()


def test_a_named_generator_keeps_its_stream():
    with torchguard.seeded(7):
        assert torchguard.generator("train").initial_seed() == 10933595114122077782


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_and_their_flags(command, capsys):
    with pytest.raises(SystemExit) as stop:
        main([command, "--help"])
    assert stop.value.code == 0
    assert set(COMMANDS[command].split()) <= set(re.findall(r"--[\w-]+", capsys.readouterr().out))


def test_names():
    assert set(RULE_IDS.split()) <= RULES.keys()
    assert set(KEYWORDS.split()) <= SWITCHES.keys()
    assert {"text", "json", "sarif", "github", "junit", "html"} <= set(FORMATS)


def test_settings(project):
    config = find_config(str(project.write({"pyproject.toml": SETTINGS}).root))
    assert (config.mode, config.strict) == ("warn", True)
    assert (config.select, config.ignore) == ({"partial-seed"}, {"frozen-flag"})
    assert config.owners == ("app.setup", "app.launchers.*", "app.util:go_fast")
    assert config.lists_owner("app.util", "go_fast") and not config.lists_owner("app.util", "other")
    assert config.exclude == ("third_party/",)
    assert config.per_file_ignores == {"notebooks/*": {"global-reseed"}}
    assert config.flags == {SWITCHES["cudnn_benchmark"]: False}


def test_pytest_options(project):
    shown = project.run("python", "-m", "pytest", "--help").stdout
    for option in ("--torchguard ", "--torchguard-mode", "torchguard (bool)", "torchguard_mode"):
        assert option in shown
    assert "--torchguard-replay" in shown
