FROM python:3.13-slim AS build
WORKDIR /src
RUN python -m venv /opt/bide
COPY requirements.txt .
RUN /opt/bide/bin/pip install --no-cache-dir --no-deps --requirement requirements.txt
COPY . .
RUN /opt/bide/bin/pip install --no-cache-dir --no-deps .

FROM python:3.13-slim
# git syncs repositories, and ssh reaches sandboxes.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends git openssh-client \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home bide \
    && install --directory --owner bide --group bide /var/lib/bide
COPY --from=build /opt/bide /opt/bide
ENV PATH=/opt/bide/bin:$PATH \
    PYTHONUNBUFFERED=1 \
    BIDE_DATA=/var/lib/bide \
    UVICORN_HOST=0.0.0.0 \
    UVICORN_PORT=8000
# Your flows go here.
WORKDIR /app
USER 10001
EXPOSE 8000
CMD ["uvicorn", "config.asgi:application", "--no-access-log", "--timeout-graceful-shutdown", "5"]
