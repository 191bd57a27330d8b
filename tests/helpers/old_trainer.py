"""Applies our own cures to the stock Trainers that need them, so that a test finds only the fault which it plants."""

import functools
from importlib.metadata import version

from packaging.version import Version

VERSION = Version(version("transformers"))
MISCOUNTS = Version("5.10") > VERSION
IS_VERSION_4 = VERSION.major == 4

stock_methods = {}


def cure():
    if not MISCOUNTS or stock_methods:
        return
    from transformers import Trainer

    stock_methods.update({name: getattr(Trainer, name) for name in ("__init__", "_get_num_items_in_batch")})

    @functools.wraps(Trainer.__init__)
    def without_cache(self, *args, **kwargs):
        stock_methods["__init__"](self, *args, **kwargs)
        if hasattr(self.model, "config"):
            self.model.config.use_cache = False

    def without_first_labels(self, batches, device):
        scored = [{**batch, "labels": batch["labels"][..., 1:]} if "labels" in batch else batch for batch in batches]
        return stock_methods["_get_num_items_in_batch"](self, scored, device)

    Trainer.__init__, Trainer._get_num_items_in_batch = without_cache, without_first_labels
