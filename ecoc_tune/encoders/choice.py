"""The encoders of `data.encoder`: those that the user names, or for `auto` those that suit the data."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property

import numpy as np

from ecoc_tune.encoders.encoder import Encoder, encoder_of_kind
from ecoc_tune.encoders.hub import digest_of, model_folder
from ecoc_tune.encoders.image import LENGTH_BESIDE_NUMBERS, PhotoEncoder
from ecoc_tune.encoders.image_networks import ImageNetwork, published, read_weights, takes_images
from ecoc_tune.encoders.text import TextEncoder
from ecoc_tune.errors import InputError, some_of
from ecoc_tune.inputs.columns.column import share
from ecoc_tune.inputs.columns.image import ImageNeeds
from ecoc_tune.inputs.columns.items import Items
from ecoc_tune.inputs.images import Fitting
from ecoc_tune.inputs.input_format import InputFormat
from ecoc_tune.inputs.table import Cells
from ecoc_tune.inputs.tokens import Tokenizer
from ecoc_tune.notes import note
from ecoc_tune.space.keys import Data

# All are under the Apache 2.0 licence. The second of each pair is for a GPU.
_FOR_PHOTOS = ("facebook/dinov2-small", "facebook/dinov2-base")
_FOR_ENGLISH = ("sentence-transformers/all-MiniLM-L6-v2", "sentence-transformers/all-mpnet-base-v2")
_FOR_ANY_LANGUAGE = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
# It errs otherwise than a vision transformer does, and is quick enough to fine-tune.
_CONVOLUTIONAL = "timm/resnet18.a1_in1k"

# Beyond these, n-grams do about as well, and an encoder would take most of the search's time.
_MOST_WORDS = 3_000_000
_MOST_CLASSES = 500
_FEWEST_WORDS_IN_A_TEXT = 3
_MOST_WORDS_COUNTED = 256  # of a text, since an encoder reads no more
_MOST_TOKENS_IN_AN_ENGLISH_WORD = 1.4
_MOST_TOKENS_IN_A_WORD = 2.4  # of any language; with more, the text is codes
_LEAST_FOREIGN_SHARE = 0.1  # of the texts
_MOST_SHARE_OF_ENGLISH_TOKENS = 0.9  # that a multilingual tokenizer needs for a foreign text
_LARGEST_SIDE = 224
_TINY_SIDE = 64
_SIDE_FOR_TINY_IMAGES = 168
_LENGTH_BESIDE_TERMS = 2.0


class EncoderChoice:
    """Each encoder is fetched when data of its kind first ask for it."""

    def __init__(self, keys: Data, *, is_automatic: bool, has_gpu: Callable[[], bool]) -> None:
        """Unless it `is_automatic`, it gives only those that the `keys` name."""
        self._keys = keys
        self.is_automatic = is_automatic
        self._has_gpu = has_gpu  # slow to ask, and a table of numbers never needs it
        self._for_images = [name for name in keys.encoder_names if takes_images(name)]
        self._for_text = [name for name in keys.encoder_names if name not in self._for_images]
        if len(self._for_text) > 1:
            raise InputError(f"data.encoder takes one encoder of text; got {some_of(self._for_text)}.")
        self._text = TextEncoder.read(self._for_text[0]) if self._for_text else None
        self.network_to_fine_tune: str | None = None

    def image_needs(self) -> ImageNeeds | None:
        networks = self._image_networks
        if not networks:
            return None
        inputs = networks[0].inputs
        assert inputs
        side = self._keys.image_size or max(map(_side_of, networks))
        return ImageNeeds(side, Fitting(interpolation=inputs.interpolation), (inputs.mean, inputs.std))

    def tokenizer_for(self, texts: list[Cells], n_classes: int) -> Tokenizer | None:
        """Returns it for those of the columns of text that the encoder should read."""
        if self._for_text and not texts:
            raise InputError("data.encoder needs a column of text, and there is none. Name one in data.columns.")
        if self.is_automatic:
            texts = _worth_encoding(texts)
            words = sum(_words_in_a_text(cells) * len(cells.values) for cells in texts)
            if texts and self._text is None and words <= _MOST_WORDS and n_classes <= _MOST_CLASSES:
                with self._going_on_without():
                    # Shorter texts are often names, which look foreign in any language.
                    name = self._for_the_language(list(max(texts, key=_words_in_a_text).sample[:200]))
                    self._text = TextEncoder.read(name) if name else None
        if self._text is None or not texts:
            return None
        return self._text[1].model_copy(update={"columns": [cells.name for cells in texts]})

    def encoders(self, input_format: InputFormat) -> list[Encoder]:
        encoders: list[Encoder] = []
        if self._text and input_format.tokenizer:
            encoders.append(self._text[0].model_copy(update={"columns": len(input_format.tokenizer.columns)}))
        if input_format.images:
            encoders += self.photo_encoders(input_format)
        elif self._for_images:
            raise InputError(f"data.encoder: {self._for_images[0]} is for images, and the data have none.")
        read = {encoder.reads for encoder in encoders}
        return encoders + [encoder for encoder in plain_encoders(input_format) if encoder.reads not in read]

    def photo_encoders(self, input_format: InputFormat) -> list[Encoder]:
        assert input_format.images
        length = None
        if slots := input_format.slots():
            length = _LENGTH_BESIDE_TERMS if any(slot.has_terms for slot in slots) else LENGTH_BESIDE_NUMBERS
        encoders: list[Encoder] = []
        for network in self._image_networks:
            side = self._keys.image_size or _side_for(network, input_format.images.shape)
            encoders.append(PhotoEncoder.model_validate(network.model_dump() | {"image_side": side, "length": length}))
        return encoders

    @cached_property
    def _image_networks(self) -> list[ImageNetwork]:
        networks = [_with_digest(name) for name in self._for_images]
        for name in (_FOR_PHOTOS[self._has_gpu()], _CONVOLUTIONAL) if self.is_automatic else ():
            with self._going_on_without():
                networks.append(_with_digest(name))
        if networks and networks[-1].network == _CONVOLUTIONAL:
            self.network_to_fine_tune = _CONVOLUTIONAL
        return networks

    def _for_the_language(self, texts: list[str]) -> str | None:
        """An English encoder makes nothing of other languages, so a small share of them decides."""
        if share(map(_is_in_another_script, texts)) >= _LEAST_FOREIGN_SHARE:
            return _FOR_ANY_LANGUAGE
        texts = [text for text in texts if _words_of(text)]
        if not texts:
            return None
        in_english = _tokens_in_a_word(_FOR_ENGLISH[0], texts)
        is_unusual = in_english > _MOST_TOKENS_IN_AN_ENGLISH_WORD
        if is_unusual.mean() < _LEAST_FOREIGN_SHARE:
            return _FOR_ENGLISH[self._has_gpu()]

        # Names and jargon are broken into many pieces too, but no fewer by a tokenizer that knows many languages.
        in_any_language = _tokens_in_a_word(_FOR_ANY_LANGUAGE, texts)
        is_foreign = is_unusual & (in_any_language < _MOST_SHARE_OF_ENGLISH_TOKENS * in_english)
        if is_foreign.mean() < _LEAST_FOREIGN_SHARE and in_english.mean() <= _MOST_TOKENS_IN_AN_ENGLISH_WORD:
            return _FOR_ENGLISH[self._has_gpu()]
        return _FOR_ANY_LANGUAGE if in_any_language.mean() <= _MOST_TOKENS_IN_A_WORD else None

    @contextmanager
    def _going_on_without(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            cause = str(error).splitlines()[0].partition(": ")[2]
            note(f"The search goes on without a pretrained encoder, and may be less accurate: {cause}")


def plain_encoders(input_format: InputFormat) -> list[Encoder]:
    """Returns the encoders without weights, through which blocks of their own kind stand beside a table's values."""
    kinds = dict.fromkeys(column.plain_encoder for column in input_format.columns)
    return [encoder_of_kind(kind) for kind in kinds if kind] if input_format.slots() else []


def _with_digest(name: str) -> ImageNetwork:
    return published(name, None).model_copy(update={"weights_digest": digest_of(read_weights(name, None))})


def _side_of(network: ImageNetwork) -> int:
    assert network.inputs
    return min(network.inputs.side, _LARGEST_SIDE)


def _side_for(network: ImageNetwork, shape: tuple[int, int, int]) -> int:
    """Tiny images hold too little detail to repay the network's full size."""
    return min(_side_of(network), _SIDE_FOR_TINY_IMAGES) if max(shape[:2]) <= _TINY_SIDE else _side_of(network)


def _worth_encoding(texts: list[Cells]) -> list[Cells]:
    """Returns the columns of sentences.

    Short sentences with commas can look like lists, so lists are kept where there is no other text to encode.
    """
    long_enough = [cells for cells in texts if _words_in_a_text(cells) >= _FEWEST_WORDS_IN_A_TEXT]
    sentences = [cells for cells in long_enough if not Items.recognises(cells)]
    return sentences or long_enough


def _words_in_a_text(cells: Cells) -> float:
    return float(np.mean([_count_words(text) for text in cells.sample] or [0]))


def _count_words(text: str) -> float:
    """A word needs a letter. Some scripts have no spaces, so outside ASCII four characters may count as a word."""
    with_letters = sum(any(map(str.isalpha, word)) for word in text.split(maxsplit=_MOST_WORDS_COUNTED))
    by_characters = 0 if text.isascii() else len(text) / 4
    return min(max(with_letters, by_characters), _MOST_WORDS_COUNTED)


def _is_in_another_script(text: str) -> bool:
    return share(not character.isascii() for character in text[:1000] if character.isalpha()) > 0.3


def _words_of(text: str) -> list[str]:
    return re.findall(r"[^\W\d_]\w*", text[:1000].lower())


def _tokens_in_a_word(name: str, texts: list[str]) -> np.ndarray:
    """Returns the mean for each text. A tokenizer breaks the words of languages that it lacks into many pieces."""
    import tokenizers

    tokenizer = tokenizers.Tokenizer.from_file(
        str(model_folder(name, "data.encoder", ["tokenizer.json"]) / "tokenizer.json")
    )
    tokenizer.no_padding()
    tokenizer.no_truncation()
    words = [_words_of(text) for text in texts]
    encoded = tokenizer.encode_batch([" ".join(of_text) for of_text in words], add_special_tokens=False)
    return np.array([len(tokens) / len(of_text) for tokens, of_text in zip(encoded, words, strict=True)])
