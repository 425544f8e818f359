FROM python:3.11-slim

WORKDIR /src
# torch is most of the image, so it gets a layer that a change of source leaves alone.
COPY constraints.txt ./
RUN pip install --no-cache-dir -c constraints.txt torch
COPY . .
RUN pip install --no-cache-dir -c constraints.txt . \
    && useradd --create-home --uid 1000 spanloop \
    && install -d -o spanloop -m 700 /data

USER spanloop
WORKDIR /data
ENV SPANLOOP_DATA_DIR=/data/spanloop HF_HOME=/data/huggingface
VOLUME /data
EXPOSE 9090
HEALTHCHECK --interval=30s --timeout=5s --start-period=20s \
    CMD ["python", "-c", "import urllib.request; urllib.request.urlopen('http://127.0.0.1:9090/health', timeout=4)"]
# Off loopback the server needs SPANLOOP_USER and SPANLOOP_PASSWORD.
CMD ["spanloop", "serve", "--host", "0.0.0.0"]
