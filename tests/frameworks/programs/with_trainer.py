import sys

import torch
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

if __name__ == "__main__":
    torch.manual_seed(7)
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(".h.5." in name)
    rows = [{"input_ids": row, "labels": row} for row in torch.randint(5000, (8, 8))]
    arguments = TrainingArguments(
        output_dir="out",
        max_steps=3,
        per_device_train_batch_size=4,
        logging_steps=1,
        save_strategy="no",
        report_to=[],
        use_cpu=True,
        dataloader_num_workers=2,
        full_determinism=True,
        **({} if "--forget-seed" in sys.argv else {"seed": 7}),
    )
    trainer = Trainer(model, arguments, train_dataset=rows)
    trainer.train()
    print("\nlosses", [step["loss"] for step in trainer.state.log_history if "loss" in step])
