FROM python:3.11-slim
# A software Vulkan driver, on which jobs for the GPU are checked: see docs/gpu.md.
RUN apt-get update && apt-get install -y --no-install-recommends chromium-common libvulkan1 \
    && rm -r /var/lib/apt/lists/*
# Where pip finds PyTorch's CPU build: see docs/pytorch.md.
ARG PIP_EXTRA_INDEX_URL
# The sources are mounted, not copied, so that they add no layer.
RUN --mount=target=/src pip install --no-cache-dir -c /src/constraints.txt '/src[torch]' \
    && useradd --create-home --uid 1000 graphkiln \
    && install -d -o graphkiln -m 700 /data /files
USER 1000
ENV GRAPHKILN_DATA_DIR=/data GRAPHKILN_LOG_FORMAT=json
EXPOSE 8000
ENTRYPOINT ["graphkiln"]
