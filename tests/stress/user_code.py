"""A function for `--map`."""


def twice_or_never(sample):
    if not sample["key"].endswith("3"):
        for image in (sample["image"], 255 - sample["image"]):
            yield sample | {"image": image, "brightness": float(image.mean())}
