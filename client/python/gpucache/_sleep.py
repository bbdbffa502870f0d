"""What pools and PyTorch's sleep share."""

from typing import Literal, get_args

# In the order of enum gpucache_tag.
Tag = Literal["keep", "constant", "discardable", "resident"]


def tag_number(tag: Tag) -> int:
    tags = get_args(Tag)
    if tag not in tags:
        raise ValueError(f"{tag!r} is no tag; use one of {', '.join(tags)}")
    return tags.index(tag)
