"""A moto server on loopback, with a log of its requests and injected errors."""

import logging
import threading
from contextlib import contextmanager

import boto3
import pytest
from moto.server import create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Request, Response

BUCKET = "events"


class S3Server:
    """`get_error` takes a request, and returns the status and the error code of its response, or None."""

    def __init__(self):
        self.requests = []
        self.authorizations = []
        self.get_error = lambda request: None
        self._application = create_backend_app("s3")

    def __call__(self, environment, start_response):
        request = Request(environment, shallow=True)
        self.requests.append((request.method, request.path))
        self.authorizations.append(request.headers.get("Authorization", ""))
        application = self._application
        if (request.method, request.path) == ("POST", "/"):
            application = create_backend_app("sts")
        if error := self.get_error(request):
            application = Response(f"<Error><Code>{error[1]}</Code><Message>{error[1]}</Message></Error>", error[0])
        return application(environment, start_response)

    def put_object(self, key, content, **options):
        self.client.put_object(Bucket=BUCKET, Key=key, Body=content, **options)
        return f"s3://{BUCKET}/{key}"

    def list_downloads(self):
        """Return the key of each GET request for an object."""
        prefix = f"/{BUCKET}/"
        return [
            path.removeprefix(prefix) for method, path in self.requests if method == "GET" and path.startswith(prefix)
        ]


@contextmanager
def run_s3_server():
    """Yield a server with an empty bucket. tests/conftest.py sets the fake credentials and the region."""
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    s3_server = S3Server()
    server = make_server("127.0.0.1", 0, s3_server, threaded=True)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    s3_server.endpoint = f"http://127.0.0.1:{server.port}"
    try:
        with pytest.MonkeyPatch.context() as monkeypatch:
            monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.endpoint)
            s3_server.client = client = boto3.client("s3", endpoint_url=s3_server.endpoint)
            client.create_bucket(Bucket=BUCKET)
            # moto's state belongs to the process.
            for item in client.list_objects_v2(Bucket=BUCKET).get("Contents", []):
                client.delete_object(Bucket=BUCKET, Key=item["Key"])
            yield s3_server
    finally:
        server.shutdown()
        thread.join()
        server.server_close()
