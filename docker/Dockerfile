# From the repository's root: docker build --file docker/Dockerfile --tag nightmill .

# The full image has the compiler for packages that come without a wheel.
FROM python:3.11-bookworm AS build
RUN pip install --no-cache-dir uv==0.14.0 && python -m venv /opt/nightmill
# Without bytecode, Prefect's server takes several times as long to start.
ENV VIRTUAL_ENV=/opt/nightmill UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1
WORKDIR /source
COPY pyproject.toml constraints.txt ./
# uv knows where PyTorch publishes its CPU builds. The default build brings several GB of CUDA.
RUN uv pip install --torch-backend cpu --constraints constraints.txt --requirements pyproject.toml --extra dask
COPY . .
RUN uv pip install --no-deps .

FROM python:3.11-slim-bookworm
RUN apt-get update \
    && apt-get install --yes --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 nightmill \
    && install --directory --owner nightmill --group nightmill /data /project
COPY --from=build /opt/nightmill /opt/nightmill
ENV PATH=/opt/nightmill/bin:$PATH PYTHONUNBUFFERED=1
USER 1000
WORKDIR /project
RUN python -c "import nightmill.flows, implicit, pygame, torch; assert torch.version.cuda is None"
CMD ["nightmill", "up"]
