"""Checks every causal architecture of transformers that builds small, and writes the table of docs/architectures.md.

Each finding is confirmed by a few lines that use nothing of the checker. A run that was stopped goes on from its
results file.
"""

import argparse
import copy
import json
import multiprocessing
import re
import signal
import warnings
from collections import defaultdict
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import torch.nn.functional as F
import transformers as tf
from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

import synthetic_zipf as sz

PAGE = Path(__file__).resolve().parent.parent / "docs/architectures.md"
SOURCE = sz.Recall.tiny(vocab_size=64, min_token_id=4, seq_len=24, min_seq_len=8, num_samples=64, num_eval_samples=8)
MAX_WEIGHTS, MAX_SECONDS = 20_000_000, 300

SIZES = {
    r"vocab_size(_per_layer_input)?": 64,
    r"hidden_size|d_model|n_embd|embed_dim|emb_dim|embedding_(size|dim)|word_embed_proj_dim|lru_width": 64,
    r"(attention_hidden|(in|out)put_embedding)_size|mamba_d_ssm|d_embed": 64,
    r".*intermediate_size.*|.*ffn_(dim|hidden_size)|n_inner|d_inner|dff|d_ff|dim_ff|feed_forward_size": 64,
    r"(.*_)?(attention_heads|key_value_heads|kv_heads)|n_heads?|num_heads|linear_num_(.*_)?heads": 4,
    r"(swa_|global_|attention_|v_|linear_(.*_)?)?head_dim|d_head|kv_channels|dim_head": 16,
    r"qk_(rope|nope)_head_dim|rotary_dim": 8,
    r".*_lora_rank|hidden_size_per_layer_input|(mamba_d_|ssm_)?state(_size)?|(mamba_)?chunk_size": 16,
    r"(moe_)?(num|n)_(local_|routed_)?experts|zero_expert_num|index_n_heads": 4,
    r"num_experts_per_tok(en)?|moe_topk|moe_k|top_k_experts": 2,
    r"n_shared_experts|index_(kv|key)_heads": 1,
    r"(mamba_)?n_groups?|topk_group": 1,
    r"mamba_(n|num)_heads|n_mamba_heads": 8,
    r"mamba_(d_head|head_?dim)": 16,
    r"(max_position_embeddings|n_positions|max_seq_len|max_target_positions)": 256,
    r"pad_token_id|pad_index": 0,
    r"(bos|eos|decoder_start)_token_id": 1,
    r"is_decoder|causal": True,
}
DEPTH = r"num_hidden_layers|n_layers?|num_layers|(en|de)coder_layers|num_blocks"


# What some configs need besides, to agree with those sizes.
EXTRAS = {
    "bamba": {"attn_layer_indices": [1]},
    "dbrx": {"attn_config": {"kv_n_heads": 4, "rope_theta": 1e4, "clip_qkv": 8.0}},
    "falcon_h1": {"mamba_d_ssm": 128},
    "gemma3n_text": {"num_kv_shared_layers": 0},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "lfm2_moe": {"layer_types": ["conv", "full_attention"], "num_dense_layers": 1},
    "mamba2": {"num_heads": 8},
    "mimo_v2_flash": {"num_key_value_heads": 2},
    "recurrent_gemma": {"block_types": ["recurrent", "attention"]},
    "reformer": {"axial_pos_embds": False, "attn_layers": ["local", "local"]},
    "roc_bert": {"pronunciation_vocab_size": 64, "shape_vocab_size": 64},
    "zaya": {"num_experts_per_tok": 1},
    "xmod": {"default_language": "en_XX"},
}


def shrunk(config, layers, fills):
    """A config of the same kind, with small sizes. With `fills`, those that it leaves open are set too."""
    changes = {}
    for name, value in vars(config).items():
        if isinstance(value, tf.PreTrainedConfig):
            changes[name] = shrunk(value, layers, fills).to_dict()
        elif isinstance(value, int) or (value is None and fills):
            for pattern, size in (SIZES | ({DEPTH: layers} if layers else {})).items():
                if re.fullmatch(pattern, name):
                    changes[name] = size
    if "qk_rope_head_dim" in changes and "head_dim" in changes:
        changes["head_dim"] = changes["qk_rope_head_dim"]
    return type(config)(**changes | EXTRAS.get(config.model_type, {}))


def layer_kinds(config):
    return set(getattr(config.get_text_config(), "layer_types", None) or ())


def build(model_type):
    """The first of a few small shapes that takes a training step, with every kind of layer if it can."""
    errors = []
    for has_all, layers, fills in product((True, False), (2, 4, 6, None), (False, True)):
        try:
            config = shrunk(stock := tf.AutoConfig.for_model(model_type), layers, fills)
            with torch.device("meta"):
                size = tf.AutoModelForCausalLM.from_config(config).num_parameters()
            if size > MAX_WEIGHTS or (has_all and layer_kinds(config) != layer_kinds(stock)):
                raise ValueError("too many weights, or too few kinds of layer")
            torch.manual_seed(0)
            model = tf.AutoModelForCausalLM.from_config(config, dtype=torch.float32)
            copy.deepcopy(model).train()(**batch(), use_cache=False).loss.backward()
            return model
        except Exception as error:
            errors.append(error)
    raise errors[-1]


def batch(rows=slice(8)):
    return sz.training.TorchDataset(SOURCE)[rows]


def trainer_of(model, folder, batches=2):
    arguments = tf.TrainingArguments(
        folder, per_device_train_batch_size=8, gradient_accumulation_steps=batches, report_to=[], use_cpu=True
    )
    return tf.Trainer(model, arguments, train_dataset=sz.training.TorchDataset(SOURCE))


def logits(model, ids, **options):
    torch.manual_seed(0)
    return model(input_ids=ids, **{"use_cache": False, **options}).logits.detach()


def differ(a, b):
    return bool((a - b).abs().max() > 1e-4 * a.std())


def next_token_loss(scores, labels, reduction="mean"):
    return F.cross_entropy(scores[:, :-1].transpose(1, 2), labels[:, 1:], reduction=reduction)


def step_loss(model, parts, backward=True):
    """What a Trainer logs for a step of those batches, without dropout."""
    with TemporaryDirectory() as folder:
        trainer = trainer_of(model, folder, len(parts))
    model.train = lambda *_: model
    if not backward:
        trainer.accelerator.backward = lambda *_, **__: None
    trainer.current_gradient_accumulation_steps = len(parts)
    parts, count = trainer.get_batch_samples(iter(parts), len(parts), "cpu")
    return sum(trainer.training_step(model, part, count).item() for part in parts)


def confirm(code, model):
    """Whether the fault shows by plain means."""
    model.eval()
    ids, rows = torch.randint(4, 64, (4, 20), generator=torch.Generator().manual_seed(0)), batch()
    halves = [batch(slice(4)), batch(slice(4, 8))]
    match code:
        case "sees-future" | "rows-leak":
            other = ids.clone()
            other[(slice(None), slice(10, None)) if code == "sees-future" else slice(1, None)] = 5
            return any(differ(*(logits(model.train(mode), x)[0, :10] for x in (ids, other))) for mode in (False, True))
        case "eval-not-repeatable":
            return differ(model(input_ids=ids).logits, model(input_ids=ids).logits)
        case "padding-leaks":
            length = rows["attention_mask"][0].sum()
            padded = logits(model, rows["input_ids"], attention_mask=rows["attention_mask"])
            return differ(padded[:1, :length], logits(model, rows["input_ids"][:1, :length]))
        case "ignores-context" | "ignores-order":
            other = torch.cat([ids[:, :-1].flip(int(code == "ignores-order")), ids[:, -1:]], 1)
            return not differ(logits(model, ids)[:, -1], logits(model, other)[:, -1])
        case "cache-differs":
            prompt = model(input_ids=ids[:, :-1], use_cache=True)
            name = next(name for name in ("cache", "past_key_values", "cache_params") if name in prompt)
            return differ(
                logits(model, ids[:, -1:], use_cache=True, **{name: prompt[name]}), logits(model, ids)[:, -1:]
            )
        case "labels-not-shifted":
            output = model(input_ids=ids, labels=ids, use_cache=False)
            return abs(output.loss - F.cross_entropy(output.logits.transpose(1, 2), ids)).item() < 1e-4
        case "loss-misreported" | "gradient-misscaled":
            mean = next_token_loss(model(**rows, use_cache=False).logits, rows["labels"]).item()
            return abs(step_loss(model, halves, backward=False) / mean - 1) > 0.01
        case "accumulation-biased":  # A batch with a single target then counts for half of the step.
            halves[0]["labels"][1:], halves[0]["labels"][0, 2:] = -100, -100
            whole = {name: torch.cat([half[name] for half in halves]) for name in rows}
            gradients = []
            for parts in (halves, [whole]):
                model.zero_grad()
                step_loss(model, parts)
                gradients.append(torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None]))
            return torch.cosine_similarity(*gradients, dim=0).item() < 0.9
        case "weights-not-trained":
            model.train()(**rows, use_cache=False).loss.backward()
            return any(tensor.requires_grad and tensor.grad is None for tensor in model.parameters())
        case "weights-untied":
            embeddings = model.get_input_embeddings(), model.get_output_embeddings()
            return model.config.tie_word_embeddings and len({layer.weight.data_ptr() for layer in embeddings}) == 2
        case "non-finite":
            model.train()(**rows, use_cache=False).loss.backward()
            return not all(tensor.grad.isfinite().all() for tensor in model.parameters() if tensor.grad is not None)
    return False


def examine(model_type):
    try:
        model = build(model_type)
    except Exception as error:
        return {"unbuilt": repr(error)[:200]}
    with TemporaryDirectory() as folder:
        report = sz.training.check(trainer_of(copy.deepcopy(model), folder), SOURCE)
    findings = {}
    for finding in report.findings:
        try:
            findings[finding.code] = {"confirmed": confirm(finding.code, copy.deepcopy(model))}
        except Exception as error:
            findings[finding.code] = {"confirmed": False, "error": repr(error)[:200]}
        findings[finding.code]["evidence"] = finding.evidence
    return {"findings": findings, "skipped": report.skipped}


def append_result(model_type, path):
    signal.alarm(MAX_SECONDS)
    result = {"model_type": model_type, **examine(model_type)}
    with path.open("a") as file:
        print(json.dumps(result), file=file)


def read_results(path):
    return {row["model_type"]: row for row in map(json.loads, path.read_text().splitlines())}


def table(results):
    checked = {name: row["findings"] for name, row in sorted(results.items()) if "findings" in row}
    by_code = defaultdict(list)
    for name, findings in checked.items():
        for code, finding in findings.items():
            by_code[code].append(f"`{name}`" + ("" if finding["confirmed"] else " (not confirmed)"))
    left_out = ", ".join(f"`{name}`" for name in sorted(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys() - checked.keys()))
    return "\n".join(
        [
            f"With transformers {tf.__version__} and torch {torch.__version__.partition('+')[0]} on a CPU, "
            f"{len(checked)} of {len(MODEL_FOR_CAUSAL_LM_MAPPING_NAMES)} architectures build small, "
            f"and {sum(map(bool, checked.values()))} of those have a finding.\n",
            "| Finding | Count | Model types |\n|---|---|---|",
            *(f"| [`{c}`](findings.md#{c}) | {len(n)} | {', '.join(n)} |" for c, n in sorted(by_code.items())),
            f"\nNot checked, as no small config that was tried takes a training step: {left_out}.\n",
        ]
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON Lines file, which gains a line for each architecture")
    parser.add_argument("model_types", nargs="*", help="check these again, and leave the page alone")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    tf.logging.set_verbosity_error()
    options.results.touch()
    examine("llama")  # Loads once what every process needs.
    done = read_results(options.results)
    for name in options.model_types or [name for name in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES if name not in done]:
        process = multiprocessing.get_context("fork").Process(target=append_result, args=(name, options.results))
        process.start()
        process.join()
        if process.exitcode:
            print(f"{name}: the check did not finish")
    if not options.model_types:
        PAGE.write_text(
            PAGE.read_text().partition("## Results")[0] + "## Results\n\n" + table(read_results(options.results))
        )
