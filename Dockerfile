# The version in .python-version, which FROM cannot read. tests/test_python_version.py compares them.
ARG PYTHON_VERSION=3.14

FROM python:${PYTHON_VERSION}-slim AS build
ENV PIP_NO_CACHE_DIR=1 PATH=/opt/tactful/bin:$PATH HF_HOME=/opt/models
RUN python -m venv /opt/tactful
WORKDIR /source
COPY requirements/ requirements/
RUN pip install --requirement requirements/runtime.txt
COPY . .
# The embedding model comes with the image, so that a container downloads nothing.
RUN pip install --constraint requirements/dev.txt ".[mcp]" && python -m scripts.fetch_model

FROM python:${PYTHON_VERSION}-slim
ENV PATH=/opt/tactful/bin:$PATH HF_HOME=/opt/models PYTHONUNBUFFERED=1
RUN useradd --uid 10001 --create-home tactful
COPY --from=build /opt/tactful /opt/tactful
COPY --from=build --chown=10001 /opt/models /opt/models
USER 10001
WORKDIR /home/tactful
EXPOSE 8080
# There is no redis-server in the image: give it REDIS_URL.
ENTRYPOINT ["tactful"]
