"""Trains a tiny model on an exported `text` column, with nothing but datasets and transformers.

Usage: example_text.py FOLDER CONFIG TOKENIZER
"""

import json
import sys
from tempfile import TemporaryDirectory

import datasets
import transformers as tf


def train(folder: str, config: str, tokenizer_name: str, steps: int = 1000) -> tuple[float, float]:
    """The validation loss and the floor, in nats."""
    data = datasets.load_dataset(folder, config)
    floor = json.loads(data["train"].info.description)["metrics"]["loss_floor_nats"]
    tokenizer = tf.AutoTokenizer.from_pretrained(tokenizer_name)

    def tokenised(texts: list[str]) -> dict[str, list[list[int]]]:
        ids = tokenizer(texts, add_special_tokens=False)["input_ids"]
        return {"input_ids": ids, "labels": ids}

    data = data.select_columns("text").map(tokenised, batched=True, input_columns="text")
    tf.set_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = tf.LlamaForCausalLM(tf.LlamaConfig(vocab_size=len(tokenizer), **shape))
    with TemporaryDirectory() as out:
        args = tf.TrainingArguments(
            out, max_steps=steps, learning_rate=0.01, per_device_train_batch_size=16, report_to=[], save_strategy="no"
        )
        trainer = tf.Trainer(model, args, tf.default_data_collator, data["train"], data["validation"])
        trainer.train()
        return trainer.evaluate()["eval_loss"], floor


if __name__ == "__main__":
    print("Loss {:.3f} nats, floor {:.3f}".format(*train(sys.argv[1], sys.argv[2], sys.argv[3])))
