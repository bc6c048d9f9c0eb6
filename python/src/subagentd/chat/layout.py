"""Makes of a post the messages that a platform can take."""

from dataclasses import replace
from itertools import islice

from . import words
from .config import Language
from .document import Block, plain, split, with_links
from .platform import File, Platform, Post


def lay_out(post: Post, platform: Platform, language: Language) -> list[Post | File]:
    """The last of them has the post's tag and buttons."""
    able = platform.abilities
    if len(post.buttons) > able.buttons:
        hints = [
            words.TYPE(language, text=it.typed, to=it.label) for it in post.buttons if it.typed
        ]
        post = replace(post, blocks=[*post.blocks, plain(*hints)], buttons=[])
        post = replace(post, ending=post.ending + 1)
    pieces = list(islice(split(post.blocks, platform.fits), able.pieces + 1))
    items: list[Post | File] = [Post(piece, rank=post.rank) for piece in pieces[:-1]]
    last = pieces[-1] if pieces else []
    if len(pieces) > able.pieces:
        # Its end says how things stand and what to do, so that stays in the chat.
        ending: list[Block] = [plain(words.REST_IN_FILE(language)), *post.blocks[-post.ending :]]
        last = ending if platform.fits(ending) else ending[:1]
        items[1:] = [File("message.txt", with_links(post.blocks).encode())]
    if post.buttons and able.buttons_apart:
        items.append(Post(last, rank=post.rank))
        last = [plain(words.CHOOSE(language))]
    return [*items, replace(post, blocks=last)] if last else items
