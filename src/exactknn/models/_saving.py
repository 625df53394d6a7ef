"""The model file: safetensors, with the constructor's arguments as JSON in its metadata."""

import json
import os
from typing import Any, Self

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor, nn

from exactknn._storage.atomic import replace_atomically

from ._training import use_seed
from ._vocabulary import Vocabulary

FORMAT_VERSION = 1
_METADATA_KEY = "exactknn.models"


class Model(nn.Module):
    """A module that can be saved, and rebuilt from the file alone.

    Parameters
    ----------
    **settings
        The arguments that make the subclass's constructor build the same layers.
    """

    def __init__(self, **settings: Any) -> None:
        super().__init__()
        self._settings = settings

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the weights, settings and vocabulary to one file.

        An existing file at `path` is replaced only once the new one is complete. A model that
        `load` could not rebuild, such as one with a replaced layer, raises ``ValueError``.
        """
        header = {
            "version": FORMAT_VERSION,
            "class": type(self).__name__,
            "settings": self._settings,
        }
        metadata = {_METADATA_KEY: json.dumps(header, default=lambda vocabulary: vocabulary.words)}
        data = save(self.state_dict(), metadata)
        # The trial load samples initial weights, which must not advance the global generator.
        with use_seed(0):
            self._rebuild(data, "cannot save a model that would not load")
        with replace_atomically(path) as file:
            file.write(data)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a model that `save` wrote. Nothing is unpickled.

        Raises
        ------
        ValueError
            If the file is malformed, contains another class, or has another format version.
        """
        error_prefix = f"cannot load {path} as a {cls.__name__}"
        # Read instead of mapping: overwriting a mapped file would crash the process.
        with open(path, "rb") as file:
            initial_stat, data = os.fstat(file.fileno()), file.read()
            if os.fstat(file.fileno()).st_mtime_ns != initial_stat.st_mtime_ns:
                raise ValueError(f"{error_prefix}: it changed while it was being read")
        return cls._rebuild(data, error_prefix)

    @classmethod
    def _rebuild(cls, data: bytes, error_prefix: str) -> Self:
        try:
            tensors = load(data)  # It checks the header, but does not return the metadata.
            header_size = int.from_bytes(data[:8], "little")
            metadata = json.loads(data[8 : 8 + header_size]).get("__metadata__") or {}
            if _METADATA_KEY not in metadata:
                raise ValueError(f"exactknn.models did not write it: no {_METADATA_KEY!r} metadata")
            header = json.loads(metadata[_METADATA_KEY])
            if header["version"] != FORMAT_VERSION:
                raise ValueError(
                    f"it has format version {header['version']}, "
                    f"and this release reads version {FORMAT_VERSION}"
                )
            if header["class"] != cls.__name__:
                raise ValueError(f"it contains a {header['class']}")
            settings = header["settings"]
            if "vocabulary" in settings:
                settings["vocabulary"] = Vocabulary(settings["vocabulary"])
            model = cls(**settings)
            model._restore(tensors)
        except (SafetensorError, KeyError, RuntimeError, TypeError, ValueError) as error:
            raise ValueError(f"{error_prefix}: {error}") from error
        return model

    def _restore(self, tensors: dict[str, Tensor]) -> None:
        self.load_state_dict(tensors)


class TextModel(Model):
    """A model that is saved with its vocabulary."""

    def __init__(self, vocabulary: Vocabulary, **settings: Any) -> None:
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError(
                f"vocabulary must be a Vocabulary, got {type(vocabulary).__name__}; "
                "make one with Vocabulary.build(texts)"
            )
        super().__init__(vocabulary=vocabulary, **settings)
        self.vocabulary = vocabulary
