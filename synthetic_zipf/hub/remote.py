"""Reads what a dataset repo on the Hub holds."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import HfApi
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.sha import git_hash

from synthetic_zipf.exports.card.block import read_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Manifest, Shard


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit."""

    repo_id: str
    files: dict[str, RepoFile]
    card: bytes
    readme: Readme
    """`card`, parsed. Do not change it."""
    manifest: Manifest

    @classmethod
    def take(cls, api: HfApi, repo_id: str, commit: str | None) -> "Snapshot":
        tree = api.list_repo_tree(repo_id, repo_type="dataset", revision=commit, recursive=True) if commit else []
        files = {item.path: item for item in tree if isinstance(item, RepoFile)}

        def read(path: str) -> bytes:
            with TemporaryDirectory() as cache:
                file = api.hf_hub_download(repo_id, path, repo_type="dataset", revision=commit, cache_dir=cache)
                return Path(file).read_bytes()

        manifest = Manifest.parse(read(MANIFEST), f"{MANIFEST} in {repo_id}") if MANIFEST in files else Manifest()
        card = read(CARD) if CARD in files else b""
        readme = read_card(card, f"{CARD} in {repo_id}")
        return cls(repo_id, files, card, readme, manifest.with_owner_keys(readme.metadata))

    def remaining(self) -> Manifest:
        """The manifest without the configs that were deleted on the Hub, as by `datasets.delete_from_hub`."""
        listed = self.readme.config_names()

        def is_gone(name: str) -> bool:
            has_files = any(path in self.files for path in self.manifest.configs[name].files(name))
            # A card that lists no config at all has lost its metadata. We restore that, so it is not a deletion.
            return not has_files or (bool(listed) and name not in listed)

        return self.manifest.without(*filter(is_gone, self.manifest.configs))

    def other_config_reading(self, name: str) -> str | None:
        """The name of a config that the owner added to the card and that reads the shards of `name`, if any."""
        readme, directory = self.readme, self.manifest.configs[name].directory(name)
        others = (other for other in readme.config_names() if other not in self.manifest.configs)
        return next((other for other in others if directory in str(readme.item("configs", other))), None)

    def is_intact(self, name: str, folder: Path) -> bool:
        """Whether the repo's shards of `name` match the repo's manifest.

        The folder's checksums cannot be used, because another pyarrow version writes other bytes for the same rows.
        """
        shards = self.manifest.configs[name].files(name)
        return all(self.holds(path, shard, shard, folder) for path, shard in shards.items())

    def holds(self, path: str, shard: Shard, recorded: Shard | None, folder: Path) -> bool:
        """Whether the repo's file at `path` is exactly `shard`. `recorded` is what the repo's manifest lists there."""
        file = self.files.get(path)
        if file is None or file.size != shard.bytes:
            return False
        if file.lfs and file.lfs.sha256:
            return file.lfs.sha256 == shard.sha256
        # The Hub lists no SHA-256 for this file, so trust the manifest. With an old client that has no `xet_hash`, a
        # Xet file fails the comparison below and is uploaded again.
        if file.lfs or getattr(file, "xet_hash", None):
            return recorded == shard
        return (folder / path).is_file() and file.blob_id == git_hash((folder / path).read_bytes())
