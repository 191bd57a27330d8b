"""A loopback server that speaks as much of the Hub's protocol as the real client needs, and fails on request."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from huggingface_hub.utils.sha import git_hash

TOKEN = "hf_StandInSecret0123456789"


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)

    @property
    def head(self):
        return list(self.commits)[-1]

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, changes):
        """`changes` maps paths to content, or to None to delete them."""
        files = {**(self.files if self.commits else {}), **changes}
        files = {path: content for path, content in files.items() if content is not None}
        self.commits[git_hash(repr((len(self.commits), files)).encode())] = files


class Hub(ThreadingHTTPServer):
    """`fault(method, path)` may return a status, a whole answer, "drop", or "drop after" to lose only the reply."""

    request_queue_size = 64

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.uploads = {}, {}, []
        self.fault = lambda method, path: None
        self.lfs_suffix, self.ignored, self.lists_sha256 = ".parquet", (), True
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def create(self, name, private=True):
        self.repos[name] = Repo(private)
        self.repos[name].commit({".gitattributes": b"*.parquet filter=lfs\n"})
        return self.repos[name]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def answer(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        fault = self.server.fault(self.command, path)
        if fault == "drop":
            return
        if isinstance(fault, int):
            status, content, headers = fault, {"error": f"Refused {self.headers['Authorization']}"}, {}
        elif isinstance(fault, tuple):
            status, content, headers = fault
        else:
            status, content, headers = self.route(path)
        if fault == "drop after":
            return
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_POST = do_PUT = answer

    def route(self, path):
        hub = self.server
        if path.startswith("/blobs/"):
            hub.uploads.append(path)
            hub.blobs[hashlib.sha256(self.body).hexdigest()] = self.body
            return 200, {}, {}
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return 401, {}, {"X-Error-Message": "Invalid credentials in Authorization header"}
        if path == "/api/validate-yaml":
            return 200, {}, {}
        if path == "/api/repos/create":
            asked = json.loads(self.body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.repos else 200
            if status == 200:
                hub.create(name, asked.get("visibility") == "private" or bool(asked.get("private")))
            return status, {"url": f"{hub.url}/datasets/{name}"}, {}
        found = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/.]+)(?:\.git)?(?:/([^/]+)/([^/]+)/?(.*))?", path)
        if not found or found[1] not in hub.repos:
            return 404, {}, {"X-Error-Code": "RepoNotFound"}
        self.name, action, revision, self.rest = found.groups()
        self.repo = hub.repos[self.name]
        self.sha = revision if revision in self.repo.commits else self.repo.head
        self.files = self.repo.commits[self.sha]
        return getattr(self, "on_" + (action or "revision").replace("-", "_"), self.missing)()

    def missing(self):
        return 404, {}, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.sha}

    def on_revision(self):
        siblings = [{"rfilename": path} for path in self.files]
        return 200, {"id": self.name, "sha": self.sha, "private": self.repo.private, "siblings": siblings}, {}

    def describe(self, path):
        if path not in self.files:
            return {"type": "directory", "path": path, "oid": "0" * 40, "size": 0}
        content = self.files[path]
        item = {"type": "file", "path": path, "size": len(content), "oid": git_hash(content)}
        if path.endswith(self.server.lfs_suffix):
            item |= {"oid": git_hash(b"a pointer to " + content), "xetHash": hashlib.sha3_256(content).hexdigest()}
            if self.server.lists_sha256:
                item["lfs"] = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
        return item

    def everything(self):
        return sorted({path.rsplit("/", up)[0] for path in self.files for up in range(path.count("/") + 1)})

    def on_tree(self):
        prefix = f"{self.rest}/" if self.rest else ""
        deep = "recursive=true" in self.path.lower()
        paths = [p for p in self.everything() if p.startswith(prefix) and (deep or "/" not in p[len(prefix) :])]
        return (200, [self.describe(path) for path in paths], {}) if paths else self.missing()

    def on_paths_info(self):
        asked = parse_qs(self.body.decode())["paths"]
        return 200, [self.describe(path) for path in asked if path in self.everything()], {}

    def on_resolve(self):
        if self.rest not in self.files:
            return self.missing()
        content = self.files[self.rest]
        headers = {"ETag": f'"{git_hash(content)}"', "X-Repo-Commit": self.sha}
        if span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            return 206, content[int(span[1]) : int(span[2] or len(content)) + 1], headers
        return 200, content, headers

    def on_preupload(self):
        files = [
            {
                "path": (path := file["path"]),
                "uploadMode": "lfs" if path.endswith(self.server.lfs_suffix) else "regular",
                "shouldIgnore": path.endswith(self.server.ignored),
            }
            for file in json.loads(self.body)["files"]
        ]
        return 200, {"files": files}, {}

    def on_info(self):
        asked = json.loads(self.body)
        objects = asked["objects"]
        for item in objects:
            if item["oid"] not in self.server.blobs:
                item["actions"] = {"upload": {"href": f"{self.server.url}/blobs/{item['oid']}"}}
        return 200, {"objects": objects, "transfer": "xet" if "xet" in asked["transfers"] else "basic"}, {}

    def on_commit(self):
        header, *lines = (json.loads(line) for line in self.body.splitlines())
        if header["value"].get("parentCommit", self.repo.head) != self.repo.head:
            return 412, {"error": "A commit has happened since."}, {}
        read = {
            "file": lambda value: base64.b64decode(value["content"]),
            "lfsFile": lambda value: self.server.blobs[value["oid"]],
            "deletedFile": lambda value: None,
        }
        self.repo.commit({line["value"]["path"]: read[line["key"]](line["value"]) for line in lines})
        url = f"{self.server.url}/datasets/{self.name}/commit/{self.repo.head}"
        merged = f"{self.server.url}/datasets/{self.name}/discussions/1"  # A pull request lands at once.
        return 200, {"commitUrl": url, "commitOid": self.repo.head, "pullRequestUrl": merged}, {}
