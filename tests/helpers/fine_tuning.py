"""One-layer models on `chat`, under a stock `SFTTrainer`."""

import tiny
import transformers as tf
import trl

import synthetic_zipf as sz

STYLES = ("messages", "prompt-completion")


def model(tokenizer, architecture="llama", seed=0):
    net = tiny.model(architecture, seed, vocab_size=len(tokenizer))
    net.loss_type = "ForCausalLM"  # GPT-2 lacks it, and the Trainer then miscounts the tokens of whole rows.
    return net


def trainer(folder, source, tokenizer, net=None, *, on_reply=True, packed=False, steps=500, data=None, **args):
    data = data or sz.load_dataset(source)
    masks_prompt = "assistant_only_loss" if source.style == "messages" else "completion_only_loss"
    defaults = {
        masks_prompt: on_reply,
        "packing": packed,
        "max_length": 128,
        "per_device_train_batch_size": 11 if packed else 32,  # A packed row holds about three conversations.
        "max_steps": steps,
        "learning_rate": 0.01,
        "seed": source.seed,
        "use_cpu": True,
        "bf16": False,
        "save_strategy": "no",
        "logging_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
    }
    built = trl.SFTTrainer(
        net or model(tokenizer, seed=source.seed),
        trl.SFTConfig(str(folder), **defaults | args),
        train_dataset=data["train"],
        eval_dataset=data["validation"],
        processing_class=tokenizer,
    )
    built.remove_callback(tf.PrinterCallback)
    return built


def watched(built, source):
    """The report on its training, and its evaluation with the floor."""
    sz.training.track_entropy(built, source)
    with sz.training.watch(built.model, source) as run:
        built.train()
        evaluation = built.evaluate()
    return run.report(), evaluation
