"""A model hub on a loopback port, with faults to order."""

import hashlib
import threading
from collections import defaultdict, namedtuple
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPO = "team/model"
Request = namedtuple("Request", "method name headers")


def etag_of(name, content):
    if name.endswith(".safetensors"):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


class Server(ThreadingHTTPServer):
    """Notes its requests. `faults[method, name]` lists functions that answer the next ones."""

    def __init__(self, address):
        super().__init__((address, 0), Handler)
        self.url = f"http://{address}:{self.server_port}"
        self.requests = []
        self.faults = defaultdict(list)
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def close(self):
        self.closing.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients hang up on purpose."""

    def downloads(self, name=None):
        return [r for r in self.requests if r.method == "GET" and name in (None, r.name)]


class Store(Server):
    """Holds the large files, at another origin than the hub's."""

    def __init__(self):
        self.blobs = {}
        super().__init__("127.0.0.2")

    def answer(self, call):
        call.send_file(self.blobs[call.path], {"ETag": '"no-hash"'})


class Hub(Server):
    def __init__(self):
        self.store = Store()
        self.commits, self.refs = {}, {}
        self.token = None  # the one that opens the model, if it is gated
        super().__init__("127.0.0.1")

    def close(self):
        self.store.close()
        super().close()

    def publish(self, files, revision="main"):
        commit = hashlib.sha1(b"".join(files.values())).hexdigest()
        self.commits[commit], self.refs[revision] = dict(files), commit
        return commit

    def answer(self, call):
        repo, _, rest = call.path[1:].partition("/resolve/")
        revision, name = map(unquote, rest.split("/", 1))
        commit = self.refs.get(revision, revision)
        if repo != REPO:
            return call.send(401, {"X-Error-Code": "RepoNotFound"})
        if self.token and call.headers["Authorization"] != f"Bearer {self.token}":
            return call.send(401, {"X-Error-Code": "GatedRepo"})
        if commit not in self.commits:
            return call.send(404, {"X-Error-Code": "RevisionNotFound"})
        about = {"X-Repo-Commit": commit}
        content = self.commits[commit].get(name)
        if content is None:
            return call.send(404, about | {"X-Error-Code": "EntryNotFound"})
        etag = etag_of(call.name, content)
        if len(etag) == 40:
            return call.send_file(content, about | {"ETag": f'W/"{etag}"'})
        self.store.blobs[f"/{etag}/{call.name}"] = content
        about |= {"X-Linked-Etag": f'"{etag}"', "X-Linked-Size": len(content)}
        return call.send(302, about | {"Location": f"{self.store.url}/{etag}/{call.name}"})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        self.name = self.path.rpartition("/")[2]
        self.alter = lambda body: body
        self.server.requests.append(Request(self.command, self.name, self.headers))
        faults = self.server.faults[self.command, self.name]
        (faults.pop(0) if faults else self.server.answer)(self)

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass

    def send(self, code, headers=None, body=b""):
        self.send_response(code)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            sent = self.alter(body)
            self.wfile.write(sent)
            self.close_connection = len(sent) < len(body)

    def send_file(self, content, headers):
        if not self.headers["Range"]:
            return self.send(200, headers, content)
        first = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
        place = {"Content-Range": f"bytes {first}-{len(content) - 1}/{len(content)}"}
        return self.send(206, headers | place, content[first:])


def status(code, headers=None):
    return lambda call: call.send(code, headers)


def altered(alter):
    def answer(call):
        call.alter = alter
        call.server.answer(call)

    return answer


def cut_after(size):
    return altered(lambda body: body[:size])


def stall_after(size, until=None):
    def answer(call):
        cut_after(size)(call)
        (until or call.server.closing).wait(60)

    return answer


def ignore_range(call):
    del call.headers["Range"]
    call.server.answer(call)
