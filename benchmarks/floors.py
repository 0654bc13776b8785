"""The other jobs against their floors. `benchmarks.classification` has the main job's."""

import os
import shutil

import numpy as np
from PIL import Image

from benchmarks import detection, harness, pixels

_PHOTOS = 20_000
_VIDEOS, _VIDEO_FRAMES = 4, 1000


def link_imagenet(photos, folder, count):
    for number in range(count):
        synset = f"n{number % 1000:08d}"
        os.link(photos[number % len(photos)], pixels.place(folder / "train" / synset / f"{synset}_{number}.JPEG"))
    return folder


def imagenet(photos, folder):
    link_imagenet(photos, folder, _PHOTOS)
    return "20,000 photos, 1024 shards", ("imagenet", "--input", folder, "--allow_partial"), ("photo", folder)


def coco(photos, folder):
    detection.make_coco(photos, folder, _PHOTOS)
    command = ("detection", "--input", folder / "images", "--annotations", folder / "instances.json")
    return "20,000 photos, COCO", command, ("photo", folder / "images")


def frames(photos, folder):
    harness.link_classes(photos, folder, _PHOTOS, classes=10)
    return "20,000 JPEG frames", ("sequences", "--input", folder), ("photo", folder)


def videos(photos, folder):
    """Each pans across a photo."""
    import av

    for number in range(_VIDEOS):
        scene = np.asarray(Image.open(photos[number]).convert("RGB").resize((640 + _VIDEO_FRAMES, 360)))
        with av.open(pixels.place(folder / f"{number}.mp4"), "w") as container:
            stream = container.add_stream("h264", 30, {"preset": "veryfast"}, width=640, height=360)
            for left in range(_VIDEO_FRAMES):
                view = np.ascontiguousarray(scene[:, left : left + 640])
                container.mux(stream.encode(av.VideoFrame.from_ndarray(view, "rgb24")))
            container.mux(stream.encode())
    return "4 H.264 videos, 4,000 frames of 640x360", ("sequences", "--input", folder), ("video", folder)


def ssd(photos, folder):
    harness.measure(detection.detection(detection.make_coco(photos, folder, 40 * 32), folder / "records"))
    return "40 batches of 32", ("ssd", "--input", folder / "records", "-b", 32, "-s", 40), ("ssd", folder / "images")


def pixel_job(job, title):
    def make(photos, folder):
        flags = pixels.MAKERS[job](photos, folder, pixels.COUNTS[job])["Shardsmith"]
        shutil.rmtree(folder / "sources", ignore_errors=True)
        return title, (job, "--input", folder, *flags), (job, folder)

    return make


_CASES = {
    "imagenet": imagenet,
    "glow": pixel_job("glow", "100,000 PNGs of 64x64, 2080 shards"),
    "paired": pixel_job("paired", "200 tuples of four EXRs"),
    "segmentation": pixel_job("segmentation", "500 pairs, `ids-float` with zlib"),
    "detection": coco,
    "ssd": ssd,
    "frames": frames,
    "videos": videos,
}


def main():
    parser = harness.parser(__doc__)
    parser.add_argument("--cases", nargs="+", choices=_CASES, default=list(_CASES))
    options = parser.parse_args()
    rows = []
    with harness.scratch(options.scratch) as work:
        photos = harness.source_photos(options.photos, work)
        folder, output = work / "input", work / "output"
        for case in options.cases:
            title, words, floor_words = _CASES[case](photos, folder)
            commands = {
                case: harness.shardsmith(*words, "--output", output),
                "its floor": harness.module("benchmarks.floor_baselines", *floor_words, output),
            }
            ours, floor = (run.seconds for run in harness.compare(commands, output, options.repeats).values())
            rows.append((f"`{words[0]}`", title, f"{ours:.1f}", f"{floor:.1f}", f"{ours / floor:.2f}"))
            shutil.rmtree(folder)

    harness.print_machine()
    harness.print_table(("Job", "Input", "Seconds", "Floor", "Ratio"), rows)


if __name__ == "__main__":
    main()
