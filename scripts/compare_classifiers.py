"""Prints what a bag of words and a tiny transformer score on the classification config, as decoys are added."""

import torch
import transformers as tf
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

import synthetic_zipf as sz

STEPS, BATCH = 1500, 64


def bag_of_words(source: sz.Classification) -> float:
    train, test = source.rows("train", range(10_000)), source.rows("test", range(source.num_eval_samples))
    counter = CountVectorizer(analyzer=list, binary=True)
    model = LogisticRegression(max_iter=1000).fit(counter.fit_transform(train["input_ids"]), train["labels"])
    return model.score(counter.transform(test["input_ids"]), test["labels"])


def transformer(source: sz.Classification) -> float:
    torch.manual_seed(0)
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = tf.BertConfig(vocab_size=source.vocab_size, num_labels=source.num_classes, **shape)
    model, train = tf.BertForSequenceClassification(config), sz.training.TorchDataset(source)
    optimizer = torch.optim.AdamW(model.parameters(), 0.002)
    schedule = tf.get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS)
    for step in range(STEPS):
        model(**train[step * BATCH : (step + 1) * BATCH]).loss.backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    test = sz.training.TorchDataset(source, "test")[:]
    return (model.eval()(**test).logits.argmax(-1) == test["labels"]).float().mean().item()


if __name__ == "__main__":
    print("| `decoys` | Bag of words | Tiny transformer |\n|---|---|---|")
    for decoys in range(4):
        source = sz.Classification(
            num_classes=4, decoys=decoys, min_seq_len=8, num_samples=STEPS * BATCH, num_eval_samples=4000
        )
        print(f"| {decoys} | {bag_of_words(source):.1%} | {transformer(source):.1%} |", flush=True)
