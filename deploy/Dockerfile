# One image serves as Dataflow's worker and as the Flex Template's launcher. From the repository's root:
#   docker build --platform linux/amd64 --file deploy/Dockerfile --tag IMAGE .
FROM python:3.11-slim-bookworm

# Python's and Beam's versions here must be those of requirements.txt, and of any launcher outside the image,
# which reads the label to make sure.
COPY --from=apache/beam_python3.11_sdk:2.78.0 /opt/apache/beam /opt/apache/beam
LABEL shardsmith.beam-sdk="apache/beam_python3.11_sdk:2.78.0"
COPY --from=gcr.io/dataflow-templates-base/python311-template-launcher-base:latest \
    /opt/google/dataflow/python_template_launcher /opt/google/dataflow/python_template_launcher

# For the JPEG kernel. The compiler stays: workers replace this Shardsmith with the launcher's, which comes as source.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev && rm -r /var/lib/apt/lists

WORKDIR /template
COPY deploy/requirements.txt .
RUN pip install --no-cache-dir --no-deps --requirement requirements.txt

COPY pyproject.toml setup.py README.md /source/
COPY beam_pipelines /source/beam_pipelines
COPY shardsmith /source/shardsmith
COPY transforms /source/transforms
# `--build-arg EXTRA=audit` adds PyTorch, several gigabytes, for `audit` and timm's models.
ARG EXTRA
RUN pip install --no-cache-dir --constraint requirements.txt "/source${EXTRA:+[$EXTRA]}" \
    && pip check && rm -r /source && python -c "import shardsmith.images.jpeg_kernel._native"

COPY deploy/flex_main.py .
ENV FLEX_TEMPLATE_PYTHON_PY_FILE=/template/flex_main.py

# Workers start here. Dataflow starts the template's launcher by its own path.
ENTRYPOINT ["/opt/apache/beam/boot"]
