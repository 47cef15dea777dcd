# From the repository's root:  docker build -f docker/Dockerfile --target gpu -t cas-dist:gpu .
FROM python:3.11-slim-bookworm AS base
# Triton needs a C compiler when it runs, and KubeRay's probes need wget.
RUN apt-get update \
    && apt-get install -y --no-install-recommends \
        bubblewrap g++ libnuma1 libseccomp2 make wget \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 cas \
    && install -d -o cas /app /shared
USER cas
# Without this file, Ray's head asks cloud metadata services where it is.
RUN echo '{}' > ~/ray_bootstrap_config.yaml
WORKDIR /app
ENV PATH=/app/.venv/bin:$PATH \
    CAS_OUTPUTS=/shared HF_HOME=/shared/huggingface \
    PIP_NO_CACHE_DIR=1 UV_NO_CACHE=1 UV_COMPILE_BYTECODE=1 \
    RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=nowhere
COPY --chown=cas Makefile README.md pyproject.toml setup.cfg ./
COPY --chown=cas requirements requirements
COPY --chown=cas launch launch
COPY --chown=cas cas_dist cas_dist

FROM base AS gpu
RUN make install DEVICE=gpu

FROM base AS cpu
RUN make install
