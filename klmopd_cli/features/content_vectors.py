"""One vector for each item of a table, whose dot products are the cosines of their content."""

import numpy as np
import pyarrow as pa
from scipy import sparse

from klmopd_cli.data.items import ItemTable
from klmopd_cli.data.ragged import spread
from klmopd_cli.data.randomness import hash_to_unit, random_stream
from klmopd_cli.errors import InputError
from klmopd_cli.features.vectors import unit

DIMENSION = 128
PLACES = 8  # dimensions that one word or category is spread over
HASHED = 2**22  # words and categories are hashed to so many columns
BINS = (4, 16)  # a number counts as a category at each of these resolutions


def content_vectors(table: ItemTable, is_fitted: np.ndarray, text_model: str | None) -> np.ndarray:
    """`[item, DIMENSION]`, zero for an item without content. Only `is_fitted` items set weights.

    Text, categories and numbers each give a vector, and a number's counts half.
    """
    # scikit-learn takes a second to import, which only a spec with content should pay.
    from sklearn.feature_extraction.text import HashingVectorizer

    item = spread(table.category_offsets[:-1], np.diff(table.category_offsets))[0]
    categories = _projected(_marked(item, table.categories, len(table)), is_fitted, 1)
    numbers = _projected(_binned(table.numbers, is_fitted), is_fitted, 2)
    if text_model:
        text = _embedded(table.text, is_fitted, text_model)
    else:
        words = HashingVectorizer(
            n_features=HASHED, binary=True, norm=None, strip_accents="unicode"
        )
        text = _projected(words.transform(table.text.to_pylist()), is_fitted, 3)
    return unit(text + categories + numbers / 2)


def _marked(item: np.ndarray, feature: np.ndarray, items: int) -> sparse.csr_array:
    cells = item, (feature % np.uint64(HASHED)).astype(np.int64)
    return sparse.csr_array((np.ones(len(item), bool), cells), (items, HASHED))


def _binned(numbers: np.ndarray, is_fitted: np.ndarray) -> sparse.csr_array:
    """Bins of equal counts, so that neither the unit nor an outlier matters."""
    items, features = [np.zeros(0, np.int64)], [np.zeros(0, np.int64)]
    for column in numbers.T:
        item, fitted = np.flatnonzero(~np.isnan(column)), column[is_fitted & ~np.isnan(column)]
        for bins in BINS if len(fitted) else ():
            edges = np.quantile(fitted, np.arange(1, bins) / bins)
            features.append(len(items) * max(BINS) + np.searchsorted(edges, column[item]))
            items.append(item)
    return _marked(np.concatenate(items), np.concatenate(features).astype(np.uint64), len(numbers))


def _projected(marks: sparse.csr_array, is_fitted: np.ndarray, seed: int) -> np.ndarray:
    """TF-IDF under a sparse random projection, which, unlike an SVD, keeps rare brands apart."""
    marks = sparse.csr_array(marks, dtype=np.float32)
    features, column = np.unique(marks.indices, return_inverse=True)
    shape = marks.shape[0], len(features)
    marks = sparse.csr_array((marks.data, column, marks.indptr), shape)
    rarity = np.log((2 + is_fitted.sum()) / (1 + is_fitted @ marks), dtype=np.float32)
    # A feature's places and signs depend on it alone, so no item moves when others are added.
    lots = hash_to_unit(features[:, None].astype(np.int64) * PLACES + np.arange(PLACES), seed << 40)
    place, is_negative = np.divmod((lots * 2 * DIMENSION / PLACES).astype(np.int64), 2)
    cells = (
        np.repeat(np.arange(len(features)), PLACES),
        (place * PLACES + np.arange(PLACES)).ravel(),
    )
    values = np.where(is_negative, -rarity[:, None], rarity[:, None]).ravel()
    return unit((marks @ sparse.csr_array((values, cells), (len(features), DIMENSION))).toarray())


def _embedded(text: pa.Array, is_fitted: np.ndarray, name: str) -> np.ndarray:
    try:
        from sentence_transformers import SentenceTransformer
    except ImportError:
        raise InputError(
            "tokenizer.text_model needs sentence-transformers: install klmopd's extra `text`"
        ) from None
    try:
        # Safetensors alone, since other weights are pickles.
        model = SentenceTransformer(name, device="cpu", model_kwargs={"use_safetensors": True})
    except (OSError, ValueError) as error:
        raise InputError(
            f"tokenizer.text_model: cannot load {name!r} ({str(error).splitlines()[0][:200]}). "
            "Give the name or folder of a sentence-transformers model with safetensors weights"
        ) from None
    distinct = text.dictionary_encode()
    texts, index = distinct.dictionary.to_pylist(), distinct.indices.to_numpy()
    embeddings = model.encode(texts, normalize_embeddings=True, show_progress_bar=False)
    shape = embeddings.shape[1], DIMENSION
    vectors = (embeddings @ random_stream(0, "text", 0).standard_normal(shape, np.float32))[index]
    has_text = np.array([bool(each) for each in texts])[index]
    # What all of a shop's texts have in common says nothing about any two of them.
    common = vectors[is_fitted & has_text].sum(0) / max(int((is_fitted & has_text).sum()), 1)
    return unit(vectors - common) * has_text[:, None]
