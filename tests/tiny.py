"""Tiny real models and Trainers, healthy or with a planted fault."""

import tokenizers
import torch
import torch.nn.functional as F
import transformers as tf

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset

ARCHITECTURES = ("llama", "neox")
SOURCE = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=16, num_eval_samples=101)
PACKED = SOURCE.replace(min_seq_len=8, packed=True)


def model(architecture="llama", seed=0, **config):
    torch.manual_seed(seed)
    shared = {"vocab_size": 64, "bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": False}
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    if architecture == "gpt2":
        return tf.GPT2LMHeadModel(tf.GPT2Config(**{**shared, "n_embd": 32, "n_layer": 1, "n_head": 2, **config}))
    if architecture == "mixtral":
        sizes |= {"num_key_value_heads": 2, "num_local_experts": 4, "output_router_logits": True}
    kind = {"llama": tf.LlamaConfig, "neox": tf.GPTNeoXConfig, "mixtral": tf.MixtralConfig}[architecture]
    return tf.AutoModelForCausalLM.from_config(kind(**{**shared, **sizes, **config}))


def trainer(folder, net, source=SOURCE, *, steps=200, kind=tf.Trainer, args=(), **options):
    defaults = {
        "max_steps": steps,
        "learning_rate": 0.01,
        "per_device_train_batch_size": 32,
        "per_device_eval_batch_size": 32,
        "logging_steps": 25,
        "save_strategy": "no",
        "report_to": [],
        "disable_tqdm": True,
        "use_cpu": True,
    }
    options.setdefault("train_dataset", TorchDataset(source))
    options.setdefault("data_collator", tf.default_data_collator)
    built = kind(model=net, args=tf.TrainingArguments(str(folder), **{**defaults, **dict(args)}), **options)
    built.remove_callback(tf.PrinterCallback)
    return built


def trained(*args, **kwargs):
    built = trainer(*args, **kwargs)
    built.train()
    return built


def collator(change):
    def collate(rows):
        batch = tf.default_data_collator(rows)
        return {**batch, **change(batch)}

    return collate


def shifted(labels):
    return F.pad(labels[..., 1:], (0, 1), value=-100)


def see_the_future(net, only_when_padded=False):
    """Replaces the causal mask with a padding mask."""

    def unmask(module, args, kwargs):
        mask = kwargs.get("attention_mask")
        if mask is not None and not (only_when_padded and mask.all()):
            kwargs["attention_mask"] = mask.bool()[:, None, None, :].expand(-1, 1, mask.shape[1], -1)
        return args, kwargs

    net.register_forward_pre_hook(unmask, with_kwargs=True)
    return net


def unshifted_loss(outputs, labels, num_items_in_batch=None):
    return F.cross_entropy(outputs.logits.transpose(1, 2), labels)


class DoublingTrainer(tf.Trainer):
    def compute_loss(self, *args, **kwargs):
        return 2 * super().compute_loss(*args, **kwargs)


def faulty(code, folder, architecture, seed, steps=200):
    """An untrained Trainer with the fault `code`, and its source."""
    source = (PACKED if code == "documents-leak" else SOURCE).replace(seed=seed)
    net = model(architecture, seed)
    options = {
        "labels-not-shifted": {"compute_loss_func": unshifted_loss},
        "labels-shifted-twice": {"data_collator": collator(lambda batch: {"labels": shifted(batch["labels"])})},
        "padding-scored": {"data_collator": collator(lambda batch: {"labels": batch["input_ids"]})},
        "documents-leak": {"data_collator": collator(lambda b: {"attention_mask": torch.ones_like(b["input_ids"])})},
        "loss-misreported": {"kind": DoublingTrainer},
    }.get(code, {})
    if code == "sees-future":
        see_the_future(net)
    if code == "non-finite":
        net.get_output_embeddings().weight.data[3, 0] = float("nan")
    return trainer(folder, net, source, steps=steps, args={"seed": seed}, **options), source


def tokenizer():
    vocabulary = {"<pad>": 0} | {f"t{i}": i for i in range(1, 64)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>")
