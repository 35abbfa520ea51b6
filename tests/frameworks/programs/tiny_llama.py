import os
import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

is_fast = "--fast" in sys.argv

torch.manual_seed(7)
config = LlamaConfig(
    vocab_size=64,
    hidden_size=16,
    intermediate_size=32,
    num_hidden_layers=2,
    num_attention_heads=4,
    num_key_value_heads=2,
    attention_dropout=0.1,
    rms_norm_eps=1e-5 if "--epsilon" in sys.argv else 1e-6,
    attn_implementation="sdpa" if is_fast else "eager",
)
model = LlamaForCausalLM(config)
rows = []
for length, row in zip(torch.randint(4, 9, (32,)), torch.randint(64, (32, 8)), strict=True):
    mask = torch.arange(8) < length
    rows.append({"input_ids": row, "attention_mask": mask, "labels": row.where(mask, -100)})
accumulation = 2 if is_fast else 1
arguments = TrainingArguments(
    output_dir="out",
    max_steps=4,
    per_device_train_batch_size=8 // accumulation // int(os.environ.get("WORLD_SIZE", 1)),
    gradient_accumulation_steps=accumulation,
    bf16=is_fast,
    weight_decay=0.1,
    save_strategy="no",
    report_to=[],
    use_cpu=True,
)
Trainer(model, arguments, train_dataset=rows).train()
