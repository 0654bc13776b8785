"""Names the signs that an image was misread. One proves nothing, so they are tallied and judged together."""

FLAT = "images_of_one_flat_colour"
TRANSPARENT = "images_whose_transparency_is_ignored"
LOST_BANDS = "images_with_bands_left_out"
NOT_FINITE = "images_with_nan_or_infinity"
HIGH_DYNAMIC_RANGE = "hdr_frames"
USED_BITS = {bits: f"images_that_use_{bits}_of_16_bits" for bits in (8, 10, 12, 14, 16)}
