"""A fake Hugging Face Hub on loopback, with the HTTP endpoints that uploads and downloads use."""

import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
from huggingface_hub import constants, file_download

from moirekit.core.models.hub import download_model

OWNER = "ada"
TOKEN = "hf_madeUpForTheseTests"
REPOSITORY_PATTERN = r"([\w.-]+/[\w.-]+)"


@dataclass
class Repository:
    private: bool = False
    gated: bool = False
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)

    @property
    def files(self):
        return self.commits.get(self.refs.get("main"), {})

    def resolve_revision(self, revision):
        commit = self.refs.get(revision, revision)
        if commit not in self.commits:
            raise HttpError(404, "Invalid rev id", "RevisionNotFound")
        return commit

    def commit(self, files):
        commit = hashlib.sha1(f"{id(self)} {len(self.commits)}".encode()).hexdigest()
        self.commits[commit] = self.files | files
        self.refs["main"] = commit
        return commit


class HttpError(Exception):
    def __init__(self, status, message, code=""):
        self.status, self.message, self.code = status, message, code


class StandInHub(ThreadingHTTPServer):
    """The server. `requests` records the (method, path) of every request."""

    token = TOKEN

    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repositories, self.large_files, self.injected_errors, self.requests = {}, {}, {}, []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def add(self, name, files, **settings):
        """Commit `files` to a repository, creating it if needed, and return the commit."""
        return self.repositories.setdefault(name, Repository(**settings)).commit(files)

    def inject_error(self, path_suffix, status, message):
        self.injected_errors[path_suffix] = HttpError(status, message)

    def stop(self):
        self.shutdown()
        self.server_close()


class HubRequestHandler(BaseHTTPRequestHandler):
    server: StandInHub

    def respond(self):
        path = urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, path))
        self.status, self.reply_headers = 200, {}
        try:
            reply = self.route_request(path)
        except HttpError as error:
            self.status, reply = error.status, error.message.encode()
            self.reply_headers = {"X-Error-Message": error.message, "X-Error-Code": error.code}
        if not isinstance(reply, bytes):
            reply = json.dumps(reply).encode()
            self.reply_headers["Content-Type"] = "application/json"
        self.send_response(self.status)
        for header in {**self.reply_headers, "Content-Length": str(len(reply))}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply)

    do_GET = do_HEAD = do_POST = do_PUT = respond

    def log_message(self, format, *args):
        pass

    def route_request(self, path):
        for path_suffix, error in self.server.injected_errors.items():
            if path.endswith(path_suffix):
                raise error
        for pattern, action in {
            "/api/repos/create": self.create_repository,
            "/api/validate-yaml": dict,
            f"/api/models/{REPOSITORY_PATTERN}": self.get_model_info,
            f"/api/models/{REPOSITORY_PATTERN}/revision/([^/]+)": self.get_model_info,
            f"/api/models/{REPOSITORY_PATTERN}/preupload/main": self.plan_upload,
            f"/{REPOSITORY_PATTERN}\\.git/info/lfs/objects/batch": self.offer_upload,
            r"/large-files/(\w+)": self.receive_upload,
            f"/api/models/{REPOSITORY_PATTERN}/commit/main": self.commit,
            f"/{REPOSITORY_PATTERN}/resolve/([^/]+)/(.+)": self.download_file,
        }.items():
            if match := re.fullmatch(pattern, path):
                return action(*map(unquote, match.groups()))
        raise HttpError(404, f"Unknown endpoint {path}")

    @property
    def is_authenticated(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def require_owner(self, name):
        if not self.is_authenticated:
            raise HttpError(401, "Invalid credentials in Authorization header")
        if not name.startswith(f"{OWNER}/"):
            raise HttpError(403, "You don't have the rights to create a model under this namespace")

    def get_repository(self, name):
        repository = self.server.repositories.get(name)
        if repository is None or (repository.private and not self.is_authenticated):
            raise HttpError(404 if self.is_authenticated else 401, "Repository not found", "RepoNotFound")
        return repository

    def create_repository(self):
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        self.require_owner(name)
        if name in self.server.repositories:
            self.status = 409
        else:
            self.server.add(name, {}, private=request.get("private", request.get("visibility") == "private"))
        return {"url": f"{self.server.url}/{name}"}

    def get_model_info(self, name, revision="main"):
        repository = self.get_repository(name)
        siblings = [{"rfilename": file} for file in repository.files]
        return {
            "id": name,
            "private": repository.private,
            "sha": repository.resolve_revision(revision),
            "siblings": siblings,
        }

    def plan_upload(self, name):
        self.require_owner(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def offer_upload(self, name):
        self.require_owner(name)
        objects = json.loads(self.body)["objects"]
        for item in objects:
            item["actions"] = {"upload": {"href": f"{self.server.url}/large-files/{item['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def receive_upload(self, checksum):
        if hashlib.sha256(self.body).hexdigest() != checksum:
            raise HttpError(400, "The upload does not match its checksum")
        self.server.large_files[checksum] = self.body
        return {}

    def commit(self, name):
        self.require_owner(name)
        _header, *files = (json.loads(line)["value"] for line in self.body.splitlines())
        large = self.server.large_files
        contents = {f["path"]: large[f["oid"]] if "oid" in f else base64.b64decode(f["content"]) for f in files}
        commit = self.get_repository(name).commit(contents)
        return {"commitOid": commit, "commitUrl": f"{self.server.url}/{name}/commit/{commit}"}

    def download_file(self, name, revision, path):
        repository = self.get_repository(name)
        if repository.gated:
            raise HttpError(403, "Access to this model is restricted", "GatedRepo")
        commit = repository.resolve_revision(revision)
        if path not in repository.commits[commit]:
            raise HttpError(404, "Entry not found", "EntryNotFound")
        content = repository.commits[commit][path]
        self.reply_headers = {"X-Repo-Commit": commit, "ETag": f'"{hashlib.sha256(content).hexdigest()}"'}
        return content


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A running fake Hub, with the real client configured for it, an empty cache and a dummy token."""
    server = StandInHub()
    home = tmp_path / "hub-home"
    # The client read its settings from the environment when it was imported.
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "HF_TOKEN_PATH": str(home / "token"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.delenv("HUGGING_FACE_HUB_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    for name, value in settings.items():
        monkeypatch.setattr(constants, name, value)
        monkeypatch.setattr(file_download, name, value, raising=False)  # Version 0.36 keeps copies there.

    def resolve_loopback_only(host, *arguments, getaddrinfo=socket.getaddrinfo, **options):
        if host != "127.0.0.1":
            pytest.fail(f"The client tried to reach {host}")
        return getaddrinfo(host, *arguments, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback_only)
    download_model.cache_clear()
    yield server
    server.stop()
