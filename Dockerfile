# Serves on the CPU as it is. docs/deploying.md has the options for GPUs.
ARG BASE=python:3.12-slim-trixie
FROM ${BASE}

# none, nvidia, intel, amd or mali
ARG GPU=none

# The bundled CPU driver links each kernel with the system's linker; it is published for x86-64 only.
# NVIDIA's container toolkit mounts the driver's library, but not the file that names it to OpenCL.
# Debian 13 has a current Mesa in its backports. Intel's runtime is only in the next release, and brings its C library.
# Its legacy runtime, for GPUs before the 12th generation, is only in sid. Apt prefers the first release that is named.
RUN set -eu; \
    install="apt-get install -y --no-install-recommends"; \
    packages="binutils libc6-dev libgcc-14-dev"; \
    [ "$(uname -m)" = x86_64 ] || packages="$packages pocl-opencl-icd"; \
    releases=; \
    case "$GPU" in \
        none) ;; \
        nvidia) mkdir -p /etc/OpenCL/vendors; echo libnvidia-opencl.so.1 > /etc/OpenCL/vendors/nvidia.icd ;; \
        intel) releases="forky sid" driver="intel-opencl-icd intel-opencl-icd-legacy libc6-dev" ;; \
        amd | mali) releases=trixie-backports driver=mesa-opencl-icd ;; \
        *) echo "GPU is '$GPU', but it must be none, nvidia, intel, amd or mali." >&2; exit 1 ;; \
    esac; \
    apt-get update; \
    $install $packages; \
    if [ -n "$releases" ]; then \
        mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p); \
        for release in $releases; do \
            echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $release main"; \
        done > /etc/apt/sources.list.d/driver.list; \
        apt-get update; \
        $install -t "${releases%% *}" $driver; \
        rm /etc/apt/sources.list.d/driver.list; \
    fi; \
    rm -rf /var/lib/apt/lists/*

COPY pyproject.toml README.md /source/
COPY cl /source/cl
COPY service /source/service
# trackers brings OpenCV for desktops, which needs libGL, and which shares its files with the build that does not.
RUN python3 -m venv /opt/clserve \
    && /opt/clserve/bin/pip install --no-cache-dir '/source[all]' \
    && /opt/clserve/bin/pip uninstall --yes opencv-python opencv-python-headless \
    && /opt/clserve/bin/pip install --no-cache-dir opencv-python-headless \
    && /opt/clserve/bin/python -c 'import trackers' \
    && useradd --uid 10001 --create-home clserve \
    && install -d -o clserve /var/cache/clserve /var/lib/clserve /models

USER 10001
ENV PATH=/opt/clserve/bin:$PATH \
    CLSERVE_HOST=0.0.0.0 \
    CLSERVE_PORT=8000 \
    CLSERVE_CACHE_DIR=/var/cache/clserve \
    CLSERVE_MODELS=/models \
    XDG_DATA_HOME=/var/lib \
    MESA_SHADER_CACHE_DIR=/var/cache/clserve/mesa \
    RUSTICL_ENABLE=radeonsi,panfrost \
    NVIDIA_DRIVER_CAPABILITIES=compute,utility
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=180s \
    CMD ["python3", "-c", "import http.client, os; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CLSERVE_PORT']), timeout=4); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
CMD ["clserve", "serve"]
