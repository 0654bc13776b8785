#!/usr/bin/env python3
"""Builds the image and its Flex Template, and submits jobs to it. Needs docker and gcloud, but no Python package."""

import argparse
import shlex
import subprocess
import sys
import time
from pathlib import Path

DEPLOY = Path(__file__).resolve().parent

Command = list[str]


def build(options: argparse.Namespace) -> list[Command]:
    image = options.image
    return [
        [
            "docker",
            "build",
            "--platform=linux/amd64",
            f"--file={DEPLOY}/Dockerfile",
            f"--tag={image}",
            *(["--build-arg=EXTRA=audit"] if options.with_audit else []),
            f"{DEPLOY.parent}",
        ],
        ["docker", "push", image],
        [
            *("gcloud", "dataflow", "flex-template", "build", options.template),
            f"--project={options.project}",
            f"--image={image}",
            "--sdk-language=PYTHON",
            f"--metadata-file={DEPLOY}/metadata.json",
        ],
    ]


def submit(options: argparse.Namespace) -> list[Command]:
    given = {name: getattr(options, name) for name in ("job", "input", "output", "shard_format")}
    parameters = {name: value for name, value in given.items() if value}
    parameters["sdk_container_image"] = options.image
    if options.flags:
        parameters["flags"] = shlex.join(options.flags)
    name = options.job_name or f"shardsmith-{options.job}-{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}"
    command = [
        *("gcloud", "dataflow", "flex-template", "run", name),
        f"--project={options.project}",
        f"--region={options.region}",
        f"--template-file-gcs-location={options.template}",
        f"--temp-location={options.temp_location}",
        f"--staging-location={options.temp_location}",
        f"--parameters={_gcloud_dict(parameters)}",
    ]
    # These govern the launcher's machine too, so gcloud must know of them.
    if options.service_account_email:
        command.append(f"--service-account-email={options.service_account_email}")
    if options.subnetwork:
        command.append(f"--subnetwork={options.subnetwork}")
    if options.no_use_public_ips:
        command.append("--disable-public-ips")
    return [command]


def _gcloud_dict(values: dict[str, str]) -> str:
    """Names a divider of its own as ^X^, since gcloud divides at commas, which `train=8,validation=2` holds."""
    pairs = [f"{name}={value}" for name, value in values.items()]
    divider = ";"
    while any(divider in pair for pair in pairs):
        divider += "~"
    return f"^{divider}^{divider.join(pairs)}"


def _gcs_path(text: str) -> str:
    if not text.startswith("gs://"):
        raise argparse.ArgumentTypeError(f"{text} is not a gs:// path")
    return text


def _bucket_path(text: str) -> str:
    if not text.startswith(("gs://", "s3://", "az://")):
        raise argparse.ArgumentTypeError(f"{text} is not a gs://, s3:// or az:// path")
    return text


def _parser() -> argparse.ArgumentParser:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--project", required=True)
    common.add_argument("--image", required=True, help="REGION-docker.pkg.dev/PROJECT/REPOSITORY/NAME:TAG")
    common.add_argument("--template", required=True, type=_gcs_path, help="the template's file, gs://...json")
    common.add_argument("--print", action="store_true", help="print the commands instead of running them")

    parser = argparse.ArgumentParser(description=__doc__)
    actions = parser.add_subparsers(required=True, dest="action")
    building = actions.add_parser("build", parents=[common], help="build and push the image, and write the template")
    building.add_argument("--with_audit", action="store_true", help="add PyTorch, for audit and timm's models")
    building.set_defaults(commands=build)
    submitting = actions.add_parser("submit", parents=[common], help="start a job, without waiting for it")
    submitting.set_defaults(commands=submit)
    for name in ("--region", "--job"):
        submitting.add_argument(name, required=True)
    submitting.add_argument("--input", type=_bucket_path, help="for every --job but audit and edit")
    submitting.add_argument("--output", required=True, type=_bucket_path)
    submitting.add_argument("--temp_location", required=True, type=_gcs_path)
    for name in ("--shard_format", "--job_name", "--service_account_email", "--subnetwork"):
        submitting.add_argument(name)
    submitting.add_argument("--no_use_public_ips", action="store_true")
    submitting.add_argument("flags", nargs="*", help="after --, the job's other flags and Beam's")
    return parser


def main() -> int:
    options = (parser := _parser()).parse_args()
    if options.action == "submit" and bool(options.input) == (options.job in ("audit", "edit")):
        parser.error("give --input for every --job but audit and edit, whose dataset is the --output")
    for command in options.commands(options):
        if options.print:
            print(shlex.join(command))
            continue
        try:
            if status := subprocess.run(command).returncode:
                return status
        except FileNotFoundError:
            sys.exit(f"error: {command[0]} is not installed. Add --print to see the commands.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
