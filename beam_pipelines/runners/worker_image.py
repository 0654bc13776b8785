"""Refuses a worker image whose Python or Beam is not the launcher's. Workers would refuse the job, minutes later."""

import logging
import re
import sys
from collections.abc import Mapping
from typing import Any

import apache_beam as beam
import google.auth
import requests
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from shardsmith.errors import UsageError

logger = logging.getLogger(__name__)

LABEL = "shardsmith.beam-sdk"  # deploy/Dockerfile gives it the name of Beam's image that it was built from
_BEAMS_OWN = re.compile(r"(?:^|/)beam_python(\d+\.\d+)_sdk:(\d+\.\d+\.\d+)$")
_REFERENCE = re.compile(r"(?P<host>[^/]+)/(?P<name>[^:@]+)(?::(?P<tag>[^@]+))?(?:@(?P<digest>.+))?")
_GOOGLES = re.compile(r"([a-z0-9-]+\.)?gcr\.io|[a-z0-9-]+-docker\.pkg\.dev")
_LOCAL = re.compile(r"(localhost|127\.0\.0\.1)(:\d+)?")
_MANIFESTS = ", ".join(
    f"application/vnd.{kind}+json"
    for kind in (
        *("oci.image.index.v1", "oci.image.manifest.v1"),
        *("docker.distribution.manifest.list.v2", "docker.distribution.manifest.v2"),
    )
)
_TIMEOUT = 10


def check(image: str) -> None:
    """Goes by the name of one of Beam's own images, or by the label of ours. Any other image passes."""
    if not (found := _BEAMS_OWN.search(image) or _BEAMS_OWN.search(_labels(image).get(LABEL, ""))):
        return
    here = (f"{sys.version_info.major}.{sys.version_info.minor}", beam.__version__)
    if found.groups() != here:
        raise UsageError(
            f"--sdk_container_image {image} has Python {found[1]} and Beam {found[2]}, and this launcher has Python "
            f"{here[0]} and Beam {here[1]}, so the workers would refuse the job. Launch from Python {found[1]} after "
            f"`pip install apache-beam=={found[2]}`, or use an image that is built for the launcher's versions."
        )


def _labels(image: str) -> Mapping[str, str]:
    """Asks the image's registry, if it is Google's or on this machine. No other is given this account's token."""
    if not (reference := _REFERENCE.fullmatch(image)):
        return {}
    is_googles = _GOOGLES.fullmatch(reference["host"])
    if not (is_googles or _LOCAL.fullmatch(reference["host"])):
        return {}
    address = f"{'https' if is_googles else 'http'}://{reference['host']}/v2/{reference['name']}"
    try:
        with _signed_session() if is_googles else requests.Session() as session:
            return _config(session, address, reference["digest"] or reference["tag"] or "latest").get("Labels") or {}
    except (requests.RequestException, GoogleAuthError, LookupError) as error:  # only the workers need to read it
        logger.debug("Could not read the labels of %s: %s", image, error)
        return {}


def _signed_session() -> requests.Session:
    return AuthorizedSession(google.auth.default(["https://www.googleapis.com/auth/cloud-platform"])[0])


def _config(session: requests.Session, address: str, tag: str) -> Mapping[str, Any]:
    def get(path: str) -> Any:
        response = session.get(f"{address}/{path}", headers={"Accept": _MANIFESTS}, timeout=_TIMEOUT)
        response.raise_for_status()
        return response.json()

    manifest = get(f"manifests/{tag}")
    if "manifests" in manifest:  # one for each platform, and some that only attest how those were built
        digests = [each["digest"] for each in manifest["manifests"] if each["platform"]["os"] == "linux"]
        manifest = get(f"manifests/{digests[0]}")
    return get(f"blobs/{manifest['config']['digest']}")["config"]
