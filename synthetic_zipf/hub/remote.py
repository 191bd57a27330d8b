"""Reads a dataset repo on the Hub, and works out the one commit that brings an export into it."""

from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.hf_api import RepoFile
from huggingface_hub.utils.sha import git_hash

from synthetic_zipf.exports.card.content import check_card_size, updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Entry, Manifest, Shard
from synthetic_zipf.exports.ownership import check_place
from synthetic_zipf.hub.prose import PublishedProse

Operation = CommitOperationAdd | CommitOperationDelete


@dataclass(frozen=True)
class Change:
    """What to commit, which may be nothing, and the card that results."""

    operations: list[Operation]
    card: bytes
    prose: str


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit."""

    repo_id: str
    files: dict[str, RepoFile]
    card: bytes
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
        return cls(repo_id, files, read(CARD) if CARD in files else b"", manifest)

    def change(self, folder: ExportFolder, local: Manifest, published: PublishedProse) -> Change:
        """What it takes for the repo to hold every config of `local`."""
        readme, local_readme = Readme(self.card, f"{CARD} in {self.repo_id}"), folder.readme()
        for name in local.configs:
            check_place(name, readme, self.manifest, self.files, self.repo_id)
        changed = {name: entry for name, entry in local.configs.items() if not self._serves(name, entry, folder.path)}
        after = self.manifest.with_entries(changed)

        before = self.manifest
        if not readme.exists:
            readme, before = local_readme, local
            readme.drop_items(set(readme.described_names()) - local.configs.keys())  # Their files are not uploaded.
        elif readme.prose != local_readme.prose and self._has_no_edits(readme, published):
            readme.body = local_readme.body
        card = updated_card(readme, before, after, place=self.repo_id)
        check_card_size(card, readme.where)

        operations: list[Operation] = []
        ours = self.manifest.files()
        for path, shard in Manifest(configs=changed).files().items():
            if not self._holds(path, shard, ours.get(path), folder.path):
                if path in self.files and path not in ours:
                    raise ValueError(f"{path} in {self.repo_id} is in the way and is not ours: use another name.")
                operations.append(CommitOperationAdd(path, folder.path / path))
        operations += [CommitOperationDelete(p) for p in sorted(ours.keys() - after.files().keys()) if p in self.files]
        if after != self.manifest:
            operations.append(CommitOperationAdd(MANIFEST, after.to_bytes()))
        if card != self.card:
            operations.append(CommitOperationAdd(CARD, card))
        return Change(operations, card, readme.prose)

    def _has_no_edits(self, readme: Readme, published: PublishedProse) -> bool:
        """A repo with no config of ours may be a new one under an old name, whatever the folder remembers."""
        return published.matches(readme.prose) if self.manifest.configs else not readme.prose

    def _serves(self, name: str, entry: Entry, folder: Path) -> bool:
        """Another pyarrow writes the same rows as other bytes, which is no reason to upload them again."""
        remote = self.manifest.configs.get(name)
        if remote is None or not remote.serves_for(entry):
            return False
        return all(self._holds(path, shard, shard, folder) for path, shard in remote.files(name).items())

    def _holds(self, path: str, shard: Shard, recorded: Shard | None, folder: Path) -> bool:
        """Whether the repo has that very shard, where its manifest has `recorded`."""
        file = self.files.get(path)
        if file is None or file.size != shard.bytes:
            return False
        if file.lfs and file.lfs.sha256:
            return file.lfs.sha256 == shard.sha256
        if file.lfs or file.xet_hash:  # The Hub lists no SHA-256 for it.
            return recorded == shard
        return (folder / path).is_file() and file.blob_id == git_hash((folder / path).read_bytes())
