# motley with CUDA 12.9, the last release that builds for Maxwell, Pascal and Volta.
#
#   docker build -f deploy/Dockerfile -t motley --build-arg CUDA_TARGETS=60,61 .
#
# The base is Debian 12, where motley is tested. The NVIDIA Container Toolkit
# adds the host's driver when the container starts.

FROM mambaorg/micromamba:2.3.2 AS micromamba

FROM debian:12-slim AS build
COPY --from=micromamba /bin/micromamba /usr/local/bin/
ENV XDG_CACHE_HOME=/opt
WORKDIR /src
# The packages and the toolkit have a layer of their own, which outlives most changes.
COPY scripts/setup.sh scripts/cuda.sh scripts/
RUN ["bash", "-euc", "source scripts/setup.sh; { build_packages; packing_packages; } | install_packages; install_conda_toolkit"]
COPY . .
ARG CUDA_TARGETS=all
RUN MOTLEY_CUDA_TARGETS=$CUDA_TARGETS bash scripts/package.sh -G DEB
WORKDIR /opt/motley/cuda-12.9
RUN mkdir /cuda && cp -L targets/*/lib/libcublas.so.12 targets/*/lib/libcublasLt.so.12 lib/libnccl.so.2 /cuda

FROM debian:12-slim
COPY --from=build /cuda /usr/local/lib
RUN --mount=from=build,source=/src/build/packages,target=/packages \
    apt-get update && apt-get install -y --no-install-recommends /packages/*.deb curl && \
    rm -rf /var/lib/apt/lists/* && ldconfig && \
    useradd --uid 10001 --no-log-init --create-home --home-dir /var/lib/motley motley
USER 10001
ENV HOME=/var/lib/motley \
    OLLAMA_HOST=0.0.0.0 \
    NVIDIA_VISIBLE_DEVICES=all \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 11434
ENTRYPOINT ["motley"]
CMD ["serve"]
