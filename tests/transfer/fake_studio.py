"""The few routes of Label Studio that export and import use, with the faults that the real one shows."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from tests import clinic

NOW = "2027-01-01T00:00:00Z"


class FakeStudio:
    def __init__(self, config=clinic.CONFIG):
        self.config = config
        self.tasks = []
        self.faults = []  # what happens to the next pages of tasks: None, "500" or "drop"
        self.loses_annotations = False
        self.refuses_annotations = False

    def add(self, data, *results):
        task = {"id": len(self.tasks) + 1, "data": data, "annotations": [], "updated_at": NOW, "overlap": 1}
        self.tasks.append(task)
        for result in results:
            self.annotate(task["id"], result)
        return task["id"]

    def annotate(self, task_id, result):
        annotations = self.tasks[task_id - 1]["annotations"]
        annotations.append({"id": task_id, "result": result, "was_cancelled": False, "updated_at": NOW})

    def get(self, path, query):
        if path.startswith("/api/projects/1"):
            return 200, {"id": 1, "title": "clinic", "label_config": self.config, "created_at": NOW}
        if not path.startswith("/api/tasks"):
            return 404, {}
        size = int(query["page_size"][0])
        if size > 1 and self.faults and (fault := self.faults.pop(0)):
            return (500, {}) if fault == "500" else None
        filters = json.loads(query["query"][0])["filters"]["items"]
        after = next((one["value"] for one in filters if one["filter"] == "filter:tasks:id"), 0)
        counts = {"total": len(self.tasks) - after, "total_annotations": 0, "total_predictions": 0}
        return 200, {"tasks": self.tasks[after : after + size], **counts}

    def post(self, path, body):
        if "/import" in path:
            results = [[] if self.loses_annotations else task.get("annotations", []) for task in body]
            ids = [
                self.add(task["data"], *(one["result"] for one in kept))
                for task, kept in zip(body, results, strict=True)
            ]
            return 201, {"task_ids": ids}
        if not self.refuses_annotations:
            self.annotate(int(path.split("/")[3]), body["result"])
        return 201, {"id": 1}

    @contextmanager
    def serving(self):
        studio = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                self.reply(studio.get(url.path, parse_qs(url.query)))

            def do_POST(self):
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                self.reply(studio.post(self.path, body))

            def reply(self, answer):
                if answer is not None:
                    content = json.dumps(answer[1]).encode()
                    self.send_response(answer[0])
                    self.send_header("Content-Length", str(len(content)))
                    self.send_header("Retry-After", "0")
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *_):
                pass

        with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            try:
                yield f"http://127.0.0.1:{server.server_port}"
            finally:
                server.shutdown()
