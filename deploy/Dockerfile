# From the checkout's root: docker build -f deploy/Dockerfile -t segdask .
# Python's minor version must be the client's: --build-arg PYTHON=3.12
# Mining and laser scans need their extras too: --build-arg EXTRAS=all
ARG PYTHON=3.11
FROM python:${PYTHON}-slim
COPY pyproject.toml README.md /src/
COPY segdask /src/segdask
ARG EXTRAS=remote,thesis,plugins,tables,tiff
RUN pip install --no-cache-dir "/src[${EXTRAS}]" && useradd --create-home --uid 1000 segdask
USER 1000
WORKDIR /home/segdask
CMD ["segdask", "--help"]
