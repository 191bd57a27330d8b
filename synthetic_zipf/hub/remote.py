"""Reads a dataset repo on the Hub, and works out the one commit that brings an export into it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi
from huggingface_hub.hf_api import RepoFile

from synthetic_zipf.exports import ownership
from synthetic_zipf.exports.card.content import updated_card
from synthetic_zipf.exports.card.editing import Readme
from synthetic_zipf.exports.folder import ExportFolder
from synthetic_zipf.exports.manifest import CARD, MANIFEST, Manifest, Shard

Operation = CommitOperationAdd | CommitOperationDelete


@dataclass(frozen=True)
class Snapshot:
    """A repo at one commit."""

    repo_id: str
    commit: str | None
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
        return cls(repo_id, commit, files, read(CARD) if CARD in files else b"", manifest)

    def holds(self, path: str, shard: Shard, local: Path) -> bool:
        """Whether the repo has that very shard. A file outside LFS is known only by its git hash."""
        file = self.files.get(path)
        if file is None or file.size != shard.bytes:
            return False
        if file.lfs is not None:
            return file.lfs.sha256 == shard.sha256
        content = (local / path).read_bytes() if (local / path).is_file() else b""
        return file.blob_id == hashlib.sha1(b"blob %d\0%b" % (len(content), content)).hexdigest()

    def changes(self, folder: Path, local: Manifest) -> list[Operation]:
        """What to commit so that the repo holds every config of `local`; nothing if it already does."""
        readme = Readme(self.card, f"{CARD} in {self.repo_id}")
        for name in local.configs:
            ownership.check_name_is_free(readme, name, self.manifest.configs)
        ownership.check_first_config_is_parquet(readme, self.manifest.configs, self.files)
        ownership.check_no_dataset_is_hidden(readme, sorted(self.files.keys() - self.manifest.files().keys()))
        # Another pyarrow writes the same rows as other bytes; that is no reason to upload them again.
        changed = {name: e for name, e in local.configs.items() if not self._has_rows(name, e.fingerprint, folder)}
        after = self.manifest.with_entries(changed)

        operations: list[Operation] = []
        ours = self.manifest.files()
        for path, shard in Manifest(configs=changed).files().items():
            if not self.holds(path, shard, folder):
                if path in self.files and path not in ours:
                    raise ValueError(f"{path} in {self.repo_id} is in the way and is not ours: use another name.")
                operations.append(CommitOperationAdd(path, folder / path))
        operations += [CommitOperationDelete(p) for p in sorted(ours.keys() - after.files().keys()) if p in self.files]
        if after != self.manifest:
            operations.append(CommitOperationAdd(MANIFEST, after.to_bytes()))
        if (card := self._card(readme, folder, local, after)) != self.card:
            operations.append(CommitOperationAdd(CARD, card))
        return operations

    def _has_rows(self, name: str, fingerprint: str, folder: Path) -> bool:
        entry = self.manifest.configs.get(name)
        if entry is None or entry.fingerprint != fingerprint:
            return False
        return all(self.holds(path, shard, folder) for path, shard in entry.files(name).items())

    def _card(self, readme: Readme, folder: Path, local: Manifest, after: Manifest) -> bytes:
        local_readme = ExportFolder(folder).readme()
        if not readme.exists:
            local_readme.keep_only(list(local.configs))  # The files of the owner's own configs are not uploaded.
            return updated_card(local_readme, local, after)
        if local_readme.has_own_prose and not readme.has_own_prose:
            readme.body = local_readme.body
        return updated_card(readme, self.manifest, after)
