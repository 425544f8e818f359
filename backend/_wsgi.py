"""What `label-studio-ml start` runs, and the `app` for a WSGI server.

It serves spanloop's own routes: label-studio-ml's drop the project's options and some events, and
1.0.9 writes each webhook, text included, to disk.
"""

import argparse
import sys

from spanloop.backend.app import create_app
from spanloop.backend.server import serve
from spanloop.backend.service import Service
from spanloop.backend.settings import load_settings
from spanloop.corpus import SpanloopError

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run the spanloop backend.")
    parser.add_argument("--host")
    parser.add_argument("-p", "--port", type=int)
    parser.add_argument("--data-dir", "--model-dir")
    parser.add_argument("--encoder")
    try:
        serve(load_settings(**vars(parser.parse_args())))
    except SpanloopError as error:
        sys.exit(f"Error: {error}")
elif __name__ != "__mp_main__":  # The job process imports this file too, under that name.
    service = Service(load_settings())
    service.dispatcher.start()
    app = create_app(service)
