"""An S3 server on the loopback address. Import the fixtures `s3_server` and `bucket` into a test module."""

import logging
import os
import threading
import uuid

import pytest


class S3Server:
    """moto's S3. `requests` lists (method, path), and `sent` counts the bytes of the objects that it has served.

    `intercept(method, path)` is called before each request, and refuses it by returning true.
    """

    def __init__(self):
        from moto.moto_server.werkzeug_app import create_backend_app
        from werkzeug.serving import make_server

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        self._moto = create_backend_app("s3")
        self._server = make_server("127.0.0.1", 0, self._answer, threaded=True)
        self.endpoint = f"http://127.0.0.1:{self._server.server_port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ENDPOINT_URL_S3": self.endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        self.reset()
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def reset(self):
        self.requests, self.sent, self.intercept = [], 0, lambda method, path: False

    def _answer(self, request, start_response):
        method, path = request["REQUEST_METHOD"], request["PATH_INFO"]
        self.requests.append((method, path))
        if self.intercept(method, path):
            request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
            start_response("403 Forbidden", [("Content-Type", "application/xml")])
            return [b"<Error><Code>AccessDenied</Code><Message>Access Denied</Message></Error>"]
        body = list(self._moto(request, start_response))
        if method == "GET" and "list-type" not in request["QUERY_STRING"]:
            self.sent += sum(map(len, body))
        return body


class Bucket:
    """An empty bucket at `url`. `store` is an s3fs file system, to look at it without netfmt."""

    def __init__(self, server):
        import s3fs

        self.server, self.name = server, f"bucket-{uuid.uuid4().hex[:12]}"
        self.url = f"s3://{self.name}"
        self.store = s3fs.S3FileSystem(
            key="dummy", secret="dummy", endpoint_url=server.endpoint, use_listings_cache=False
        )
        self.store.mkdir(self.name)

    def put(self, key, data):
        self.store.pipe_file(f"{self.name}/{key}", data)
        return f"{self.url}/{key}"

    def contents(self):
        return {path.removeprefix(f"{self.name}/"): self.store.cat_file(path) for path in self.store.find(self.name)}


_servers = []


@pytest.fixture(scope="module")
def s3_server():
    """While it is in use, this process and its children reach it, and nothing else, through s3:// URLs."""
    pytest.importorskip("moto")
    pytest.importorskip("s3fs")
    if not _servers:  # One for the whole run, because fsspec keeps its connections.
        _servers.append(S3Server())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in _servers[0].environment.items():
            patch.setenv(name, value)
        yield _servers[0]


@pytest.fixture
def bucket(s3_server):
    s3_server.reset()
    return Bucket(s3_server)
