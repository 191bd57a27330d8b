"""Tiny real models and Trainers, healthy or with a planted fault."""

import re

import old_trainer
import tokenizers
import torch
import torch.nn.functional as F
import transformers as tf

import synthetic_zipf as sz
from synthetic_zipf.training import TorchDataset

old_trainer.cure()

SOURCE = sz.Markov(vocab_size=64, coupling=0.9, seq_len=32, min_seq_len=16, num_eval_samples=101)
PACKED = SOURCE.replace(min_seq_len=8, packed=True)


def model(architecture="llama", seed=0, **config):
    torch.manual_seed(seed)
    shared = {"vocab_size": 64, "bos_token_id": None, "eos_token_id": None, "tie_word_embeddings": False}
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 2}
    if architecture == "gpt2":
        return tf.GPT2LMHeadModel(tf.GPT2Config(**{**shared, "n_embd": 32, "n_layer": 1, "n_head": 2, **config}))
    if architecture == "mixtral":
        sizes |= {"num_local_experts": 4, "output_router_logits": True}
    sizes.setdefault("num_key_value_heads", 2)
    kind = {"neox": "gpt_neox"}.get(architecture, architecture)
    return tf.AutoModelForCausalLM.from_config(tf.AutoConfig.for_model(kind, **{**shared, **sizes, **config}))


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


def tokenizer():
    vocabulary = {"<pad>": 0} | {f"t{i}": i for i in range(1, 64)}
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary))
    return tf.PreTrainedTokenizerFast(tokenizer_object=backend, pad_token="<pad>", eos_token="<pad>")


def documents(source):
    rows = source.rows("train", range(source.num_samples))
    return [ids[mask == 1].tolist() for ids, mask in zip(rows["input_ids"], rows["attention_mask"], strict=True)]


def codes(report):
    return [finding.code for finding in report.findings]


def noted(report):
    return [note.code for note in report.notes]


NEED_MORE_OF_A_RUN = frozenset({"updates-lost", "ranks-diverge", "epochs-alike", "evaluates-on-train"})
"""These take many steps, several processes, a second epoch or an evaluation."""
ONLY_IN_CHAT = frozenset({"prompt-mask-wrong", "prompt-scored"})


def codes_without_occasion(source, micro_batches=1):
    """The faults that must be skipped, since no batch of such a run could show them, if it is short."""
    is_ragged = source.min_seq_len is not None
    skipped = set() if source.packed else {"documents-leak"}
    if source.packed or not is_ragged:
        skipped |= {"padding-leaks", "padding-scored"}
    if micro_batches == 1 or not is_ragged:
        skipped.add("accumulation-biased")
    return skipped | NEED_MORE_OF_A_RUN | ONLY_IN_CHAT


LAYOUTS = {"full": {}, "padded": {"min_seq_len": 16}, "packed": {"min_seq_len": 16, "packed": True}}


def gap_closed_on_recall(architecture, layout, seed, without=None, steps=500):
    """Of a one-layer model on `Recall.tiny()`, as the docs train it."""
    source = sz.Recall.tiny(seed=seed, num_samples=32 * steps, **LAYOUTS[layout])
    net = model(architecture, seed, vocab_size=32)
    for name, tensor in [*net.named_parameters(), *net.named_buffers()]:
        if re.search(
            {"positions": "inv_freq|wpe", "attention": r"o_proj|attn.c_proj|attention.dense"}.get(without, "^$"), name
        ):
            tensor.requires_grad_(False).zero_()
    optimizer = torch.optim.AdamW(net.parameters(), lr=0.01)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, steps)
    for step in range(steps):
        net(**TorchDataset(source)[32 * step : 32 * step + 32], use_cache=False).loss.backward()
        optimizer.step(), schedule.step(), optimizer.zero_grad()
    return sz.training.check(net, source).gap_closed
