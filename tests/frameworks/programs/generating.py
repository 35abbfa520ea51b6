import sys

import torch
from transformers import LlamaConfig, LlamaForCausalLM

torch.manual_seed(7)
if "--save" in sys.argv:
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_attention_heads": 4}
    config = LlamaConfig(vocab_size=64, num_hidden_layers=2, eos_token_id=None, **sizes)
    LlamaForCausalLM(config).save_pretrained("saved")
    sys.exit()

is_fast = "--fast" in sys.argv
model = LlamaForCausalLM.from_pretrained(
    "saved",
    dtype=torch.bfloat16 if is_fast else torch.float32,
    attn_implementation="sdpa" if is_fast else "eager",
)
prompts = torch.tensor([[0, 0, 5, 6], [7, 8, 9, 10]])
print(model.generate(prompts, attention_mask=prompts > 0, max_new_tokens=6, do_sample=True))
