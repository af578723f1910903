# PyTorch's Linux wheels bring their own CUDA libraries, so this runs on GPUs with `docker run --gpus all`.
FROM python:3.11-slim

RUN python -m venv /opt/venv
ENV PATH=/opt/venv/bin:$PATH PIP_NO_CACHE_DIR=1 NVIDIA_DRIVER_CAPABILITIES=compute,utility
WORKDIR /opt/stitchwork

# The dependencies first, under an empty package, so that a change to the source leaves this layer cached.
COPY pyproject.toml constraints.txt ./
RUN mkdir -p src/stitchwork && touch README.md src/stitchwork/__init__.py \
    && pip install --constraint constraints.txt '.[balancing,dashboard,export]' \
    && pip uninstall --yes stitchwork && rm -r build src

COPY README.md LICENSE ./
COPY src src
COPY configs configs
RUN pip install --no-deps . && rm -r build

RUN useradd --create-home --uid 1000 stitchwork && install --directory --owner stitchwork /home/stitchwork/work
USER stitchwork
WORKDIR /home/stitchwork/work
ENTRYPOINT ["stitchwork"]
CMD ["--help"]
